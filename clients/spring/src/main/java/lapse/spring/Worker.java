package lapse.spring;

import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.context.SmartLifecycle;
import org.springframework.util.StringUtils;

/** Starts and stops the threads with the application. */
final class Worker implements SmartLifecycle {
  private static final Log log = LogFactory.getLog(Worker.class);

  /** That of the web server's graceful shutdown, so that requests and firings drain together. */
  private static final int PHASE = DEFAULT_PHASE - 1024;
  private static final Duration TO_HEED_INTERRUPTION = Duration.ofSeconds(2);

  private final Supplier<List<Handler>> findHandlers;
  private final Database database;
  private final LapseProperties properties;
  private final List<Thread> threads = new ArrayList<>();
  private Dispatcher dispatcher;
  private Keeper keeper;
  private Thread keeperThread;
  private volatile boolean running;

  Worker(Supplier<List<Handler>> findHandlers, Database database, LapseProperties properties) {
    this.findHandlers = findHandlers;
    this.database = database;
    this.properties = properties;
  }

  @Override
  public synchronized void start() {
    List<Handler> handlers = findHandlers.get(); // checked even if disabled, as in a user's tests
    if (running || handlers.isEmpty() || !properties.enabled()) {
      return;
    }
    String name =
        StringUtils.hasText(properties.worker())
            ? properties.worker()
            : ManagementFactory.getRuntimeMXBean().getName();
    dispatcher = new Dispatcher(handlers, database, properties.threads(), name);
    keeper = new Keeper(database, dispatcher, properties.listen());
    // Only the keeper holds the JVM open, so a method that ignores interruption cannot.
    keeperThread = spawn("lapse-keeper", keeper, false);
    for (int n = 1; n <= properties.threads(); n++) {
      threads.add(spawn("lapse-" + n, dispatcher::work, true));
    }
    running = true;
    log.info("Running " + handlers.stream().map(each -> each.action).toList() + " as " + name);
  }

  /** Claims end first, and heartbeats last. */
  @Override
  public synchronized void stop() {
    if (!running) {
      return;
    }
    dispatcher.stop();
    release(dispatcher.takeWaiting(_ -> true));
    join(threads, properties.drain());
    dispatcher.held().forEach(Attempt::cancel);
    join(threads, TO_HEED_INTERRUPTION);
    // A method that still runs keeps its lease until that ends, so no second run starts at once.
    release(dispatcher.takeWaiting(_ -> true));
    keeper.stop();
    join(List.of(keeperThread), TO_HEED_INTERRUPTION);
    threads.clear();
    running = false;
  }

  @Override
  public void stop(Runnable callback) {
    Runnable stopping = () -> {
      try {
        stop();
      } finally {
        callback.run();
      }
    };
    spawn("lapse-shutdown", stopping, false);
  }

  @Override
  public boolean isRunning() {
    return running;
  }

  @Override
  public int getPhase() {
    return PHASE;
  }

  private void release(List<Attempt> attempts) {
    try {
      if (!attempts.isEmpty()) {
        database.release(attempts);
      }
    } catch (RuntimeException error) {
      log.warn("Cannot give firings back, so they will wait for their leases to end: " + error);
    }
  }

  private static Thread spawn(String name, Runnable work, boolean daemon) {
    return Thread.ofPlatform().name(name).daemon(daemon).start(work);
  }

  private static void join(List<Thread> threads, Duration patience) {
    long deadline = System.nanoTime() + patience.toNanos();
    try {
      for (Thread thread : threads) {
        TimeUnit.NANOSECONDS.timedJoin(thread, deadline - System.nanoTime());
      }
    } catch (InterruptedException _) {
      Thread.currentThread().interrupt();
    }
  }
}
