package lapse.spring;

import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.postgresql.util.PSQLException;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

/**
 * Every call of Lapse's SQL functions. Each joins the thread's transaction, or else has a short
 * one of its own, so that none depends on the pool's auto-commit or isolation level.
 */
final class Database {
  private static final String NO_LONGER_HELD = "LA001";
  private static final int LONGEST_ERROR = 2000;

  private final DataSource dataSource;
  private final String schema;
  private final JdbcTemplate jdbc;
  private final TransactionTemplate ownTransaction;

  Database(DataSource given, String namespace) {
    // Transaction managers bind their connection to the proxy's target.
    dataSource =
        given instanceof TransactionAwareDataSourceProxy it ? it.getTargetDataSource() : given;
    schema = '"' + namespace + '"';
    jdbc = new JdbcTemplate(dataSource);
    ownTransaction = new TransactionTemplate(new DataSourceTransactionManager(dataSource));
    ownTransaction.setIsolationLevel(TransactionDefinition.ISOLATION_READ_COMMITTED);
  }

  /** Sets it for {@code delay} after {@code at}, or if that is null, after now. */
  void setTimer(String action, String key, Instant at, Duration delay, String payload) {
    call(
        "set_timer(?::text, ?::text, coalesce(?::timestamptz, clock_timestamp())"
            + " + make_interval(secs => ?::float8), ?::jsonb)",
        String.class,
        key, action, at == null ? null : at.atOffset(ZoneOffset.UTC), seconds(delay), payload);
  }

  boolean cancelTimer(String action, String key) {
    return call("cancel_timer(?::text, ?::text)", Boolean.class, key, action);
  }

  List<Attempt> claim(String action, int most, String worker) {
    String sql =
        "SELECT token, firing_id, key, due_at, attempt, payload, origin, source, traceparent FROM "
            + schema + ".claim(?, ?, ?)";
    return inTransaction(() -> jdbc.query(sql, (row, n) -> attempt(row), action, most, worker));
  }

  /** Throws unless all are still held. */
  void finish(Collection<Attempt> attempts) {
    call("finish_all(?)", String.class, (Object) tokens(attempts));
  }

  void fail(Attempt attempt, Throwable error) {
    if (error instanceof Veto) {
      call("veto(?, ?)", Boolean.class, attempt.token, storable(error.getMessage()));
      return;
    }
    call(
        "fail(?, ?, ?, make_interval(secs => ?::float8))",
        Boolean.class,
        attempt.token,
        storable(describe(error)),
        !(error instanceof GiveUp),
        error instanceof RetryAfter retry ? Math.min(seconds(retry.pause()), 86_400) : null);
  }

  /** Gives them back without using up a retry. */
  void release(Collection<Attempt> attempts) {
    call("release(?)", Integer.class, (Object) tokens(attempts));
  }

  /** Makes this transaction give up a wait for a lock before PostgreSQL looks for a deadlock. */
  void yieldToOthers() {
    jdbc.execute("SET LOCAL lock_timeout = '100ms'");
  }

  /** Without this, a call would commit apart from the work that it belongs to. */
  void requireInTransaction() {
    if (!TransactionSynchronizationManager.hasResource(dataSource)) {
      throw new IllegalStateException(
          "This transaction is not on the DataSource that holds Lapse's schema. Make that"
              + " DataSource, and its JDBC or JPA transaction manager, the @Primary ones.");
    }
  }

  Connection connect() throws SQLException {
    return dataSource.getConnection();
  }

  void listen(Connection connection, boolean wanted) throws SQLException {
    try (var statement = connection.createStatement()) {
      statement.execute((wanted ? "LISTEN " : "UNLISTEN ") + schema);
    }
  }

  /** Renews the attempts, and returns the tokens that are still held. */
  Set<String> heartbeat(Connection connection, Collection<Attempt> attempts) throws SQLException {
    try (var statement = connection.prepareStatement("SELECT " + schema + ".heartbeat(?)")) {
      statement.setObject(1, tokens(attempts));
      try (var row = statement.executeQuery()) {
        row.next();
        return Set.of((String[]) row.getArray(1).getArray());
      }
    }
  }

  void release(Connection connection, Collection<Attempt> attempts) throws SQLException {
    try (var statement = connection.prepareStatement("SELECT " + schema + ".release(?)")) {
      statement.setObject(1, tokens(attempts));
      statement.execute();
    }
  }

  static boolean isNoLongerHeld(Throwable error) {
    return NestedExceptionUtils.getMostSpecificCause(error) instanceof SQLException cause
        && NO_LONGER_HELD.equals(cause.getSQLState());
  }

  private <T> T call(String function, Class<T> result, Object... arguments) {
    String sql = "SELECT " + schema + "." + function;
    return inTransaction(() -> jdbc.queryForObject(sql, result, arguments));
  }

  private <T> T inTransaction(Supplier<T> work) {
    if (!TransactionSynchronizationManager.isActualTransactionActive()) {
      return ownTransaction.execute(status -> work.get());
    }
    requireInTransaction();
    return work.get();
  }

  private static Attempt attempt(ResultSet row) throws SQLException {
    Instant dueAt = row.getObject(4, OffsetDateTime.class).toInstant();
    return new Attempt(
        row.getString(1),
        new Firing(
            row.getString(2), row.getString(3), dueAt, row.getInt(5), row.getString(6),
            row.getString(7), row.getString(8), row.getString(9)));
  }

  private static String[] tokens(Collection<Attempt> attempts) {
    return attempts.stream().map(attempt -> attempt.token).toArray(String[]::new);
  }

  private static double seconds(Duration duration) {
    return duration.getSeconds() + duration.getNano() / 1e9;
  }

  /** The class, message and root cause. PostgreSQL's DETAIL is left out: it quotes rows. */
  private static String describe(Throwable error) {
    Throwable root = NestedExceptionUtils.getMostSpecificCause(error);
    String text = root == error ? error.toString() : error + "\nCaused by: " + root;
    var said = root instanceof PSQLException sql ? sql.getServerErrorMessage() : null;
    return said == null || said.getDetail() == null ? text : text.replace(said.getDetail(), "...");
  }

  private static String storable(String text) {
    return text == null
        ? null
        : text.substring(0, Math.min(text.length(), LONGEST_ERROR)).replace("\0", "\\0");
  }
}
