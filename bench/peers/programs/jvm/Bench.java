import com.zaxxer.hikari.HikariDataSource;
import java.net.URI;
import java.util.concurrent.atomic.LongAdder;
import org.springframework.jdbc.core.JdbcTemplate;

/** What both workers share: settings, a connection pool and the handler. */
final class Bench {
  static final int THREADS = setting("THREADS");
  static final String EFFECT = System.getenv("BENCH_EFFECT");
  static final HikariDataSource POOL = pool(URI.create(System.getenv("BENCH_DATABASE_URL")));

  private static final JdbcTemplate SQL = new JdbcTemplate(POOL);
  private static final String UPDATE = "UPDATE coupon SET " + EFFECT + " WHERE id = ?";
  private static final LongAdder HANDLED = new LongAdder();

  static int setting(String name) {
    return Integer.parseInt(System.getenv("BENCH_" + name));
  }

  static void handle(String key) {
    if (EFFECT.isEmpty()) {
      HANDLED.increment();
    } else {
      SQL.update(UPDATE, Long.parseLong(key));
    }
  }

  static void announceReady() {
    Runtime.getRuntime()
        .addShutdownHook(new Thread(() -> System.out.println("handled " + HANDLED)));
    System.out.println("ready");
  }

  private static HikariDataSource pool(URI url) {
    var pool = new HikariDataSource();
    pool.setJdbcUrl("jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath());
    String[] login = url.getUserInfo().split(":", 2);
    pool.setUsername(login[0]);
    pool.setPassword(login.length > 1 ? login[1] : null);
    pool.setMaximumPoolSize(THREADS + 3);
    return pool;
  }
}
