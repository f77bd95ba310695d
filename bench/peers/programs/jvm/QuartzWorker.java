import java.sql.Connection;
import java.sql.SQLException;
import java.util.Map;
import java.util.Properties;
import org.quartz.Job;
import org.quartz.JobExecutionContext;
import org.quartz.SchedulerException;
import org.quartz.impl.StdSchedulerFactory;
import org.quartz.utils.ConnectionProvider;

public class QuartzWorker implements Job {
  public static void main(String[] arguments) throws SchedulerException {
    String threads = String.valueOf(Bench.THREADS);
    var properties = new Properties();
    Map.of(
            "scheduler.instanceName", "bench",
            "scheduler.instanceId", "worker-" + ProcessHandle.current().pid(),
            "scheduler.batchTriggerAcquisitionMaxCount", threads,
            "threadPool.threadCount", threads,
            "jobStore.class", "org.quartz.impl.jdbcjobstore.JobStoreTX",
            "jobStore.driverDelegateClass", "org.quartz.impl.jdbcjobstore.PostgreSQLDelegate",
            "jobStore.isClustered", "true",
            "jobStore.acquireTriggersWithinLock", "true",
            "jobStore.dataSource", "pool",
            "dataSource.pool.connectionProvider.class", Pool.class.getName())
        .forEach((name, value) -> properties.put("org.quartz." + name, value));
    new StdSchedulerFactory(properties).getScheduler().start();
    Bench.announceReady();
  }

  @Override
  public void execute(JobExecutionContext context) {
    Bench.handle(context.getTrigger().getKey().getName());
  }

  public static class Pool implements ConnectionProvider {
    @Override
    public Connection getConnection() throws SQLException {
      return Bench.POOL.getConnection();
    }

    @Override
    public void initialize() {}

    @Override
    public void shutdown() {}
  }
}
