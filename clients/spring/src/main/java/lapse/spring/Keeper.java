package lapse.spring;

import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.postgresql.PGConnection;

/**
 * The thread that sends heartbeats and hears of new work. It keeps one of the pool's connections
 * throughout, so that an application which has used up the others loses no lease.
 */
final class Keeper implements Runnable {
  private static final Log log = LogFactory.getLog(Keeper.class);

  private static final Duration TICK = Duration.ofMillis(200);
  private static final Duration HEARTBEAT_EVERY = Duration.ofMillis(500);
  /** Claims are also tried this often, in case a notification was lost. */
  private static final Duration POLL_EVERY = Duration.ofSeconds(5);
  /** An attempt that has waited this long for a thread is given back, for another copy to run. */
  private static final Duration LONGEST_WAIT = Duration.ofSeconds(1);
  private static final Duration NETWORK_TIMEOUT = Duration.ofSeconds(5);
  private static final Duration RECONNECT_PAUSE = Duration.ofSeconds(1);

  private final Database database;
  private final Dispatcher dispatcher;
  private final boolean listens;
  private volatile boolean stopping;

  Keeper(Database database, Dispatcher dispatcher, boolean listens) {
    this.database = database;
    this.dispatcher = dispatcher;
    this.listens = listens;
  }

  void stop() {
    stopping = true;
  }

  @Override
  public void run() {
    while (!stopping) {
      try (Connection connection = database.connect()) {
        connection.setAutoCommit(true);
        connection.setNetworkTimeout(Runnable::run, (int) NETWORK_TIMEOUT.toMillis());
        keep(connection);
      } catch (SQLException | RuntimeException error) {
        log.warn("Cannot send heartbeats or listen for work, and will try again: " + error);
        LockSupport.parkNanos(RECONNECT_PAUSE.toNanos());
      }
    }
  }

  private void keep(Connection connection) throws SQLException {
    var poll = new Every(listens ? POLL_EVERY : Duration.ZERO);
    var heartbeat = new Every(HEARTBEAT_EVERY);
    var ping = new Every(POLL_EVERY);
    if (listens) {
      database.listen(connection, true);
    }
    try {
      while (!stopping) {
        if (poll.isDue()) {
          dispatcher.wakeAll();
        }
        if (heartbeat.isDue()) {
          sendHeartbeat(connection, ping.isDue());
        }
        waitForWork(connection);
      }
    } finally {
      // The connection goes back to the pool. If it has died, this is also how the pool finds out.
      if (listens) {
        database.listen(connection, false);
      }
    }
  }

  private void sendHeartbeat(Connection connection, boolean evenIfIdle) throws SQLException {
    List<Attempt> stuck = dispatcher.takeWaiting(attempt -> attempt.isOlderThan(LONGEST_WAIT));
    if (!stuck.isEmpty()) {
      database.release(connection, stuck);
    }
    List<Attempt> attempts =
        dispatcher.held().stream().filter(attempt -> attempt.isOlderThan(TICK)).toList();
    if (evenIfIdle || !attempts.isEmpty()) {
      Set<String> held = database.heartbeat(connection, attempts);
      attempts.stream().filter(attempt -> !held.contains(attempt.token)).forEach(Attempt::cancel);
    }
  }

  private void waitForWork(Connection connection) throws SQLException {
    if (!listens) {
      LockSupport.parkNanos(TICK.toNanos());
      return;
    }
    var notifications =
        connection.unwrap(PGConnection.class).getNotifications((int) TICK.toMillis());
    for (int i = 0; notifications != null && i < notifications.length; i++) {
      dispatcher.wake(notifications[i].getParameter());
    }
  }

  /** Due at once, and then each time that {@code period} has passed. */
  private static final class Every {
    private final Duration period;
    private long dueAt = System.nanoTime();

    Every(Duration period) {
      this.period = period;
    }

    boolean isDue() {
      long now = System.nanoTime();
      if (now - dueAt < 0) {
        return false;
      }
      dueAt = now + period.toNanos();
      return true;
    }
  }
}
