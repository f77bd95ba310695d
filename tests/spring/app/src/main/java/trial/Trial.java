package trial;

import java.io.IOException;
import java.math.BigDecimal;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.util.UUID;
import javax.sql.DataSource;
import lapse.spring.*;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceUtils;
import org.springframework.transaction.annotation.Isolation;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.interceptor.TransactionAspectSupport;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.web.bind.annotation.*;

/** Actions that the tests steer by their keys. The docs' examples join this package. */
@SpringBootApplication
@RestController
public class Trial {
  record Parcel(BigDecimal price, Instant at, String text) {}

  @Autowired JdbcTemplate sql;
  @Autowired DataSource dataSource;
  @Autowired LapseTimers timers;
  @Autowired Settlements settlements;

  public static void main(String[] arguments) {
    SpringApplication.run(Trial.class, arguments);
  }

  @LapseAction("outcome")
  @Transactional(isolation = Isolation.SERIALIZABLE)
  public void outcome(Firing firing) throws IOException {
    effect(firing, sql.queryForObject("SHOW transaction_isolation", String.class));
    switch (firing.key()) {
      case "checked" -> throw new IOException("no\0disk", new ArithmeticException("root"));
      case "error" -> throw new StackOverflowError();
      case "constraint" -> sql.update("INSERT INTO orders VALUES (NULL, ?)", "private");
      case "veto" -> throw new Veto("not wanted");
      case "give-up" -> throw new GiveUp("hopeless");
      case "later" -> throw new RetryAfter("busy", Duration.ofHours(2));
      case "rollback" -> TransactionAspectSupport.currentTransactionStatus().setRollbackOnly();
      case "callback" -> TransactionSynchronizationManager.registerSynchronization(
          new TransactionSynchronization() {
            @Override
            public void afterCommit() {
              throw new IllegalStateException("too late to matter");
            }
          });
      default -> {}
    }
  }

  @LapseAction("parcel")
  public void parcel(Parcel parcel, Firing firing) {
    effect(firing, parcel.toString());
  }

  @LapseAction(value = "crowd", perTransaction = 50)
  public void crowd(Firing firing) {
    effect(firing, "");
    if (firing.key().endsWith("77")) {
      throw new IllegalArgumentException("bad " + firing.key());
    }
  }

  @LapseAction("gated")
  public void gated(Firing firing) {
    effect(firing, firing.traceparent());
    waitAtGate(firing);
  }

  @LapseAction(value = "long", transactional = false)
  public void longWork(Firing firing) {
    waitAtGate(firing);
  }

  @PostMapping("/timers")
  @Transactional
  public void setTimers(@RequestParam String name, @RequestParam boolean fails) throws SQLException {
    var parcel =
        new Parcel(new BigDecimal("12345678901234567890.10"), Instant.ofEpochSecond(1), "서울 '😀'");
    timers.set("parcel", name, Instant.now(), parcel);
    var now = OffsetDateTime.now(ZoneId.of("Asia/Seoul"));
    PlainJdbc.export(DataSourceUtils.getConnection(dataSource), name, now);
    if (fails) {
      throw new IllegalStateException();
    }
  }

  @PostMapping("/timers-without-transaction")
  public String setAndCancel() {
    timers.set("parcel", new UUID(0, 1), Instant.parse("2090-01-01T00:00:00.000001Z"));
    timers.set("parcel", 7, Duration.ofDays(1));
    return timers.cancel("parcel", 7L) + " " + timers.cancel("parcel", "7");
  }

  @PostMapping("/pay")
  public void pay() {
    settlements.pay(1, new Settlements.Settlement(1, new BigDecimal("0.5")));
  }

  private void effect(Firing firing, String note) {
    sql.update("INSERT INTO effect VALUES (?, ?)", firing.key(), note);
  }

  /** Like much real code, it hides an interruption and returns. */
  private void waitAtGate(Firing firing) {
    if (firing.key().startsWith("quick")) {
      return;
    }
    String name = firing.key() + "#" + firing.attempt();
    System.out.println("waiting " + name);
    try {
      while (!java.nio.file.Files.exists(java.nio.file.Path.of(firing.key() + ".open"))) {
        Thread.sleep(20);
      }
    } catch (InterruptedException interruption) {
      System.out.println("interrupted " + name);
    }
  }
}
