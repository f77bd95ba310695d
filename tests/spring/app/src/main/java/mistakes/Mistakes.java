package mistakes;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import javax.sql.DataSource;
import lapse.spring.LapseAction;
import lapse.spring.LapseTimers;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.DelegatingDataSource;
import org.springframework.scheduling.annotation.Async;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.TransactionTemplate;

/** Makes one mistake after another, and prints how each is refused. */
@EnableAutoConfiguration
public class Mistakes {
  static class Escapes {
    @LapseAction("a") @Transactional(propagation = Propagation.REQUIRES_NEW) public void run() {}
  }

  static class Background {
    @LapseAction("a") @Async public void run() {}
  }

  static class Promises {
    @LapseAction("a") public CompletableFuture<Void> run() { return null; }
  }

  static class Twice {
    @LapseAction("a") public void run() {}
    @LapseAction("a") public void again() {}
  }

  static class Fields {
    @LapseAction("a") public void run(long order, String reason) {}
  }

  static class Shares {
    @LapseAction(value = "a", transactional = false, perTransaction = 5) public void run() {}
  }

  public static void main(String[] arguments) {
    for (Class<?> mistake : Mistakes.class.getDeclaredClasses()) {
      attempt(mistake.getSimpleName(), () -> start(mistake).close());
    }
    try (var context = start()) {
      var timers = context.getBean(LapseTimers.class);
      attempt("unsaved", () -> timers.cancel("a", null));
      attempt("entity", () -> timers.cancel("a", new Object()));
      attempt("unknown", () -> timers.set("a", 1, Duration.ZERO));
      var other = new DelegatingDataSource(context.getBean(DataSource.class));
      attempt("elsewhere", () -> new TransactionTemplate(new DataSourceTransactionManager(other))
          .executeWithoutResult(status -> timers.set("a", 1, Duration.ZERO)));
    }
  }

  static ConfigurableApplicationContext start(Class<?>... beans) {
    return new SpringApplicationBuilder(Mistakes.class).sources(beans).web(WebApplicationType.NONE)
        .run("--lapse.enabled=false", "--spring.main.lazy-initialization=true",
            "--logging.level.root=off");
  }

  static void attempt(String name, Runnable mistake) {
    try {
      mistake.run();
    } catch (RuntimeException refusal) {
      var cause = NestedExceptionUtils.getMostSpecificCause(refusal);
      System.out.println("refused\t" + name + "\t" + cause.getMessage());
    }
  }
}
