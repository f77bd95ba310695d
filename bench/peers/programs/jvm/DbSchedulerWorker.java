import com.github.kagkarlsson.scheduler.Scheduler;
import com.github.kagkarlsson.scheduler.task.Task;
import com.github.kagkarlsson.scheduler.task.helper.Tasks;
import java.time.Duration;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;
import org.springframework.transaction.support.TransactionTemplate;

public class DbSchedulerWorker {
  public static void main(String[] arguments) {
    Task<Void> task = Bench.EFFECT.isEmpty() ? plainTask() : transactionalTask();
    int fetchPerThread = Bench.setting("FETCH_PER_THREAD");
    Scheduler.create(new TransactionAwareDataSourceProxy(Bench.POOL), task)
        .threads(Bench.THREADS)
        .pollingInterval(Duration.ofMillis(Bench.setting("POLL_MS")))
        .pollUsingLockAndFetch(fetchPerThread / 5.0, fetchPerThread)
        .build()
        .start();
    Bench.announceReady();
  }

  private static Task<Void> plainTask() {
    return Tasks.oneTime("job").execute((job, context) -> Bench.handle(job.getId()));
  }

  private static Task<Void> transactionalTask() {
    var transaction = new TransactionTemplate(new DataSourceTransactionManager(Bench.POOL));
    return Tasks.custom("job", Void.class)
        .execute((job, context) -> (outcome, operations) ->
            transaction.executeWithoutResult(status -> {
              Bench.handle(job.getId());
              operations.remove();
            }));
  }
}
