package lapse.spring;

import java.io.IOException;
import java.math.BigInteger;
import java.time.Duration;
import java.time.Instant;
import java.util.Objects;
import java.util.UUID;

/**
 * Sets and cancels timers. Inside {@code @Transactional}, a call commits or rolls back with the
 * rest; outside, it commits at once.
 *
 * <p>A timer is named by its action and its key, which is text, an integer or a UUID. Setting it
 * again moves it and replaces its payload.
 */
public class LapseTimers {
  private final Database database;
  private final Json json;

  LapseTimers(Database database, Json json) {
    this.database = database;
    this.json = json;
  }

  public void set(String action, Object key, Instant at) {
    set(action, key, at, null);
  }

  public void set(String action, Object key, Instant at, Object payload) {
    Objects.requireNonNull(at, "A timer needs a time.");
    database.setTimer(action, text(key), at, Duration.ZERO, encode(payload));
  }

  /** The delay counts from now, by PostgreSQL's clock. */
  public void set(String action, Object key, Duration delay) {
    set(action, key, delay, null);
  }

  public void set(String action, Object key, Duration delay, Object payload) {
    Objects.requireNonNull(delay, "A timer needs a delay.");
    database.setTimer(action, text(key), null, delay, encode(payload));
  }

  /** Returns false if there is no such timer, or it has already been claimed. */
  public boolean cancel(String action, Object key) {
    return database.cancelTimer(action, text(key));
  }

  private static String text(Object key) {
    if (key instanceof CharSequence || key instanceof UUID || key instanceof Long
        || key instanceof Integer || key instanceof Short || key instanceof BigInteger) {
      return key.toString();
    }
    throw new IllegalArgumentException(
        key == null
            ? "A timer's key is null. If it is an entity's id, save the entity first."
            : "A timer's key must be text, an integer or a UUID, not " + key.getClass().getName());
  }

  private String encode(Object payload) {
    try {
      return payload == null ? null : json.write(payload);
    } catch (IOException error) {
      throw new IllegalArgumentException("The payload cannot be written as JSON.", error);
    }
  }
}
