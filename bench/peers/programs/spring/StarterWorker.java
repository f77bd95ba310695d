package bench;

import lapse.spring.Firing;
import lapse.spring.LapseAction;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.jdbc.core.JdbcTemplate;

/** The handler that db-scheduler is given, as an action of Lapse's starter. */
@EnableAutoConfiguration
public class StarterWorker {
  static final String UPDATE =
      "UPDATE coupon SET " + System.getenv("BENCH_EFFECT") + " WHERE id = ?";

  public static void main(String[] arguments) {
    Class<?> handler = Boolean.parseBoolean(arguments[0]) ? Sharing.class : Alone.class;
    SpringApplication.run(new Class<?>[] {StarterWorker.class, handler}, new String[0]);
    System.out.println("claiming");
  }

  record Alone(JdbcTemplate jdbc) {
    @LapseAction("job")
    void run(Firing firing) {
      jdbc.update(UPDATE, Long.parseLong(firing.key()));
    }
  }

  record Sharing(JdbcTemplate jdbc) {
    @LapseAction(value = "job", perTransaction = 500)
    void run(Firing firing) {
      jdbc.update(UPDATE, Long.parseLong(firing.key()));
    }
  }
}
