package lapse.spring;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;

/** Runs attempts, and records how they ended. */
final class Runner {
  private static final Log log = LogFactory.getLog(Runner.class);

  /** A shared transaction takes no more firings after this long, so that its locks are brief. */
  private static final Duration SHARE_FOR = Duration.ofMillis(25);

  /** An outcome is offered for ten minutes or more, so that long work outlasts a failover. */
  private static final int RECORDING_TRIES = 600;
  private static final Duration RECORDING_PAUSE = Duration.ofSeconds(1);

  private static final boolean HAS_JPA =
      Stream.of("org.springframework.orm.jpa.JpaDialect", "jakarta.persistence.EntityManager")
          .allMatch(name -> ClassUtils.isPresent(name, Runner.class.getClassLoader()));

  private final Database database;

  Runner(Database database) {
    this.database = database;
  }

  /**
   * Runs the one attempt in {@code taken}. Those that {@code more} gives to share its transaction
   * are added to the list.
   */
  void run(Handler handler, List<Attempt> taken, Supplier<Attempt> more) {
    Attempt first = taken.getFirst();
    Throwable error =
        handler.transaction == null ? callPlainly(handler, first) : commit(handler, taken, more);
    if (error == null) {
      return;
    }
    if (taken.size() == 1) {
      recordFailure(handler, first, error);
      return;
    }
    // Which firing is at fault, if any is, shows when each runs alone.
    log.debug("A shared transaction of " + handler.action + " was rolled back", error);
    for (Attempt attempt : taken) {
      run(handler, List.of(attempt), () -> null);
    }
  }

  private Throwable callPlainly(Handler handler, Attempt attempt) {
    try {
      handler.call(attempt);
    } catch (Throwable error) {
      return error;
    }
    record(handler, attempt, () -> database.finish(List.of(attempt)));
    return null;
  }

  /** Returns what kept the transaction from committing, or null. */
  private Throwable commit(Handler handler, List<Attempt> taken, Supplier<Attempt> more) {
    var committed = new AtomicBoolean();
    try {
      handler.transaction.executeWithoutResult(status -> {
        database.requireInTransaction();
        TransactionSynchronizationManager.registerSynchronization(
            new TransactionSynchronization() {
              @Override
              public void afterCompletion(int outcome) {
                committed.set(outcome == STATUS_COMMITTED);
              }
            });
        callEach(handler, taken, more, status);
        database.finish(taken);
      });
      return null;
    } catch (Thrown thrown) {
      return thrown.getCause();
    } catch (Throwable error) {
      if (committed.get()) {
        log.error("A callback failed after " + handler.action + " had committed", error);
        return null;
      }
      return error;
    }
  }

  private void callEach(
      Handler handler, List<Attempt> taken, Supplier<Attempt> more, TransactionStatus status) {
    long closesAt = System.nanoTime() + SHARE_FOR.toNanos();
    if (takeAnother(handler, taken, more)) {
      database.yieldToOthers();
    }
    for (int next = 0; next < taken.size(); next++) {
      try {
        handler.call(taken.get(next));
      } catch (Throwable error) {
        throw new Thrown(error);
      }
      status.flush();
      if (taken.size() > 1 && HAS_JPA) {
        Jpa.forgetEntities();
      }
      if (next > 0 && System.nanoTime() - closesAt < 0) {
        takeAnother(handler, taken, more);
      }
    }
  }

  private static boolean takeAnother(Handler handler, List<Attempt> taken, Supplier<Attempt> more) {
    Attempt another = taken.size() < handler.perTransaction ? more.get() : null;
    return another != null && taken.add(another);
  }

  private void recordFailure(Handler handler, Attempt attempt, Throwable error) {
    String name = describe(handler, attempt);
    if (attempt.isCancelled() || Database.isNoLongerHeld(error)) {
      log.warn(name + " was stopped by a shutdown, a timeout or a lost lease");
      record(handler, attempt, () -> database.release(List.of(attempt)));
      return;
    }
    if (!(error instanceof Veto)) {
      log.warn(name + " failed", error);
    }
    record(handler, attempt, () -> database.fail(attempt, error));
  }

  /** Trying again is safe: once an outcome has been recorded, Lapse ignores the token. */
  private static void record(Handler handler, Attempt attempt, Runnable outcome) {
    for (int tries = 1; tries <= RECORDING_TRIES; tries++) {
      try {
        outcome.run();
        return;
      } catch (RuntimeException error) {
        log.warn(describe(handler, attempt) + " has ended, but that is not recorded: " + error);
        if (Database.isNoLongerHeld(error) || attempt.isCancelled()) {
          return;
        }
        LockSupport.parkNanos(RECORDING_PAUSE.toNanos());
      }
    }
  }

  private static String describe(Handler handler, Attempt attempt) {
    return "Attempt %d at %s (firing %s)"
        .formatted(attempt.firing.attempt(), handler.action, attempt.firing.id());
  }

  /** Carries whatever a method threw, checked or not, out of the transaction. */
  private static final class Thrown extends RuntimeException {
    Thrown(Throwable cause) {
      super(null, cause, false, false);
    }
  }

  /** A class of its own, which is loaded only if the application has JPA. */
  private static final class Jpa {
    /** So that the next firing reads afresh, as it would in a transaction of its own. */
    static void forgetEntities() {
      for (Object resource : TransactionSynchronizationManager.getResourceMap().values()) {
        if (resource instanceof EntityManagerHolder holder) {
          holder.getEntityManager().clear();
        }
      }
    }
  }
}
