package lapse.spring;

import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.core.NestedExceptionUtils;

/**
 * The loop of each thread: take a turn at an action, claim if none of its firings are waiting, and
 * run one transaction's worth. Actions take turns, and of several, none gets over half the threads,
 * so that a slow one does not hold up the rest.
 */
final class Dispatcher {
  private static final Log log = LogFactory.getLog(Dispatcher.class);

  private final Map<String, ActionQueue> queues = new LinkedHashMap<>();
  private final List<ActionQueue> turns;
  private final Set<Attempt> held = ConcurrentHashMap.newKeySet();
  private final Database database;
  private final Runner runner;
  private final String worker;
  private int lastTurn;
  private volatile boolean stopping;

  private record Turn(ActionQueue queue, boolean claims) {}

  Dispatcher(List<Handler> handlers, Database database, int threads, String worker) {
    this.database = database;
    this.worker = worker;
    runner = new Runner(database);
    int share = handlers.size() == 1 ? threads : Math.max(1, threads / 2);
    handlers.forEach(handler -> queues.put(handler.action, new ActionQueue(handler, share)));
    turns = List.copyOf(queues.values());
  }

  /** The attempts that are waiting or running here, which need heartbeats. */
  Collection<Attempt> held() {
    return held;
  }

  synchronized void wake(String action) {
    ActionQueue queue = queues.get(action);
    if (queue != null) {
      queue.worthClaiming = true;
      notify();
    }
  }

  void wakeAll() {
    queues.keySet().forEach(this::wake);
  }

  /** Each thread returns from {@link #work} when its run ends. */
  synchronized void stop() {
    stopping = true;
    notifyAll();
  }

  /** Takes attempts out of the queues, for the caller to release. They get no more heartbeats. */
  List<Attempt> takeWaiting(Predicate<Attempt> wanted) {
    var taken = new ArrayList<Attempt>();
    for (ActionQueue queue : turns) {
      for (Attempt attempt : queue.waiting) {
        if (wanted.test(attempt) && queue.waiting.remove(attempt)) {
          held.remove(attempt);
          taken.add(attempt);
        }
      }
    }
    return taken;
  }

  void work() {
    for (Turn turn = nextTurn(); turn != null; turn = nextTurn()) {
      ActionQueue queue = turn.queue();
      boolean ran = false;
      try {
        Attempt first = turn.claims() ? claim(queue) : queue.waiting.poll();
        if (first != null) {
          ran = true;
          run(queue, first);
        }
      } catch (RuntimeException | Error error) {
        String cause = NestedExceptionUtils.getMostSpecificCause(error).toString();
        log.error("Cannot claim " + queue.handler.action + ", and will try again: " + cause);
      } finally {
        endTurn(queue, ran);
      }
    }
  }

  /** Returns the first attempt, and leaves the others to any thread. */
  private Attempt claim(ActionQueue queue) {
    int most = queue.claimSize();
    List<Attempt> claimed = database.claim(queue.handler.action, most, worker);
    if (claimed.isEmpty()) {
      return null;
    }
    held.addAll(claimed);
    synchronized (this) {
      queue.waiting.addAll(claimed.subList(1, claimed.size()));
      queue.worthClaiming |= claimed.size() == most;
      notify();
    }
    return claimed.getFirst();
  }

  private void run(ActionQueue queue, Attempt first) {
    long started = System.nanoTime();
    var taken = new ArrayList<>(List.of(first));
    try {
      runner.run(queue.handler, taken, () -> stopping ? null : queue.waiting.poll());
    } finally {
      taken.forEach(held::remove);
      queue.recordRuns(taken.size(), System.nanoTime() - started);
    }
  }

  private synchronized Turn nextTurn() {
    while (!stopping) {
      for (int tried = 0; tried < turns.size(); tried++) {
        lastTurn = (lastTurn + 1) % turns.size();
        ActionQueue queue = turns.get(lastTurn);
        if (queue.needsThread()) {
          boolean claims = queue.waiting.isEmpty();
          queue.worthClaiming &= !claims;
          queue.busyThreads++;
          if (turns.stream().anyMatch(ActionQueue::needsThread)) {
            notify();
          }
          return new Turn(queue, claims);
        }
      }
      try {
        wait();
      } catch (InterruptedException leftByAMethod) {
        // Only `stop` ends the loop.
      }
    }
    return null;
  }

  private synchronized void endTurn(ActionQueue queue, boolean ran) {
    queue.busyThreads--;
    queue.worthClaiming |= ran; // under `concurrency`, the run has made room for another
  }
}
