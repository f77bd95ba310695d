package lapse.spring;

import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;

/** A firing that this process has claimed, under a token that names this one attempt at it. */
final class Attempt {
  final String token;
  final Firing firing;

  private final long claimedAt = System.nanoTime();
  private Thread thread; // set only while the method runs, so that nothing else is interrupted
  private boolean cancelled;

  Attempt(String token, Firing firing) {
    this.token = token;
    this.firing = firing;
  }

  boolean isOlderThan(Duration age) {
    return System.nanoTime() - claimedAt > age.toNanos();
  }

  /** Throws if the attempt is cancelled, even if the method hides its interruption and returns. */
  void run(Callable<?> method) throws Exception {
    runOn(Thread.currentThread());
    try {
      method.call();
    } finally {
      runOn(null);
    }
  }

  synchronized void cancel() {
    cancelled = true;
    if (thread != null) {
      thread.interrupt();
    }
  }

  synchronized boolean isCancelled() {
    return cancelled;
  }

  private synchronized void runOn(Thread next) {
    Thread.interrupted();
    thread = cancelled ? null : next;
    if (cancelled) {
      throw new CancellationException();
    }
  }
}
