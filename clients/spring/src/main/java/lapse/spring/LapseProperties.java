package lapse.spring;

import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Locale;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.boot.convert.DurationUnit;
import org.springframework.util.Assert;

/**
 * The settings under {@code lapse.}.
 *
 * @param enabled whether this application runs actions; it can set timers either way
 * @param namespace Lapse's schema
 * @param threads how many firings run at once; the default leaves room in a pool of 10 connections
 * @param drain how long running firings have to end at shutdown
 * @param listen whether to wait for notifications, rather than poll
 * @param worker the name that history shows; by default, the process id and the host
 */
@ConfigurationProperties("lapse")
public record LapseProperties(
    @DefaultValue("true") boolean enabled,
    @DefaultValue("lapse") String namespace,
    @DefaultValue("6") int threads,
    @DefaultValue("25s") @DurationUnit(ChronoUnit.SECONDS) Duration drain,
    @DefaultValue("true") boolean listen,
    String worker) {

  public LapseProperties {
    namespace = namespace.isBlank() ? "lapse" : namespace.strip().toLowerCase(Locale.ROOT);
    Assert.isTrue(
        namespace.matches("[a-z][a-z0-9_-]{0,49}"),
        "lapse.namespace must be up to 50 letters, digits, _ and -, starting with a letter.");
    Assert.isTrue(threads >= 1 && threads <= 1000, "lapse.threads must be from 1 to 1000.");
    Assert.isTrue(!drain.isNegative(), "lapse.drain must not be negative.");
  }
}
