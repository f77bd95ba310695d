package lapse.spring;

import java.time.Duration;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/**
 * One action's claimed attempts that no thread has started, and how many to claim next.
 *
 * <p>A claim for each quick firing would cost more than the firing, while slow firings that are
 * claimed early could have run on another copy. So a claim takes what the threads can start within
 * {@link #CLAIM_AHEAD}, judged by recent runs.
 */
final class ActionQueue {
  private static final Duration CLAIM_AHEAD = Duration.ofMillis(25);
  private static final int LARGEST_CLAIM = 1000;
  private static final int RUNS_REMEMBERED = 200;

  final Handler handler;
  final int mostThreads;
  final Queue<Attempt> waiting = new ConcurrentLinkedQueue<>();

  // Guarded by the dispatcher.
  int busyThreads;
  boolean worthClaiming = true;

  private int runs;
  private double meanNanos;

  ActionQueue(Handler handler, int mostThreads) {
    this.handler = handler;
    this.mostThreads = mostThreads;
  }

  boolean needsThread() {
    return busyThreads < mostThreads && (worthClaiming || !waiting.isEmpty());
  }

  /** It is never more than have run so far, since a few quick runs prove little. */
  synchronized int claimSize() {
    double forEachThread = Math.floor(CLAIM_AHEAD.toNanos() / Math.max(meanNanos, 1));
    int proven = runs < RUNS_REMEMBERED ? runs : LARGEST_CLAIM;
    return (int) Math.max(1, Math.min(forEachThread * mostThreads, proven));
  }

  synchronized void recordRuns(int count, long nanos) {
    runs = Math.min(runs + count, RUNS_REMEMBERED);
    meanNanos += ((double) nanos / count - meanNanos) * Math.min(count, runs) / runs;
  }
}
