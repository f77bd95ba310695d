package lapse.spring;

import java.time.Duration;
import java.util.Objects;

/** Throw it to fail an attempt, and have the next wait at least {@code pause}, up to a day. */
public class RetryAfter extends RuntimeException {
  private final Duration pause;

  public RetryAfter(String message, Duration pause) {
    super(message);
    this.pause = Objects.requireNonNull(pause, "pause");
  }

  public Duration pause() {
    return pause;
  }
}
