package trial;

import static org.quartz.CalendarIntervalScheduleBuilder.calendarIntervalSchedule;
import static org.quartz.CronScheduleBuilder.cronSchedule;
import static org.quartz.DailyTimeIntervalScheduleBuilder.dailyTimeIntervalSchedule;
import static org.quartz.JobBuilder.newJob;
import static org.quartz.SimpleScheduleBuilder.repeatMinutelyForTotalCount;
import static org.quartz.SimpleScheduleBuilder.repeatSecondlyForever;
import static org.quartz.SimpleScheduleBuilder.simpleSchedule;
import static org.quartz.TriggerBuilder.newTrigger;

import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Instant;
import java.time.LocalDate;
import java.util.*;
import java.util.concurrent.CountDownLatch;
import org.quartz.*;
import org.quartz.impl.StdSchedulerFactory;
import org.quartz.impl.calendar.HolidayCalendar;
import org.quartz.impl.matchers.GroupMatcher;
import org.quartz.spi.OperableTrigger;
import org.quartz.utils.ConnectionProvider;
import org.quartz.utils.DBConnectionManager;

/** Has Quartz fill its tables, and prints when it would fire each trigger. */
public class QuartzTables {
  static final Date START = Date.from(Instant.parse("2090-03-01T05:30:00Z"));
  static final TimeZone SEOUL = TimeZone.getTimeZone("Asia/Seoul");
  static final CountDownLatch STARTED = new CountDownLatch(2);
  static final CountDownLatch LAST_RAN = new CountDownLatch(1);

  public static class ReportJob implements Job {
    public void execute(JobExecutionContext context) {}
  }

  public static class CancelOrderJob extends ReportJob {}

  @DisallowConcurrentExecution
  public static class SyncJob extends ReportJob {}

  @DisallowConcurrentExecution
  @PersistJobDataAfterExecution
  public static class CounterJob extends ReportJob {}

  public static class EndlessJob implements Job {
    public void execute(JobExecutionContext context) {
      STARTED.countDown();
      while (true) {
        java.util.concurrent.locks.LockSupport.park();
      }
    }
  }

  @DisallowConcurrentExecution
  public static class LastJob implements Job {
    public void execute(JobExecutionContext context) throws JobExecutionException {
      try {
        context.getScheduler().standby();
      } catch (SchedulerException error) {
        throw new JobExecutionException(error);
      }
      System.out.println("fires\tran\t" + context.getScheduledFireTime().getTime());
      LAST_RAN.countDown();
    }
  }

  record Customer(String name) implements java.io.Serializable {}

  enum Level { GOLD }

  static Scheduler quartz;

  public static void main(String[] arguments) throws Exception {
    DBConnectionManager.getInstance().addConnectionProvider("db", new ConnectionProvider() {
      public Connection getConnection() throws SQLException {
        return DriverManager.getConnection(arguments[0]);
      }

      public void initialize() {}

      public void shutdown() {}
    });
    open("shop", false);
    schedules();
    timers();
    open("mail", true);
    add("주문 '1'", job(CancelOrderJob.class).usingJobData("a b", "서울=😀\n\\"), once());
    open("stopped", false);
    stopped();
    open("crashed", false);
    add("once", job(EndlessJob.class), newTrigger());
    add("hourly", job(EndlessJob.class),
        newTrigger().withSchedule(repeatMinutelyForTotalCount(3, 60)));
    quartz.start();
    STARTED.await();
    Runtime.getRuntime().halt(0);
  }

  static void schedules() throws Exception {
    add("daily", job(ReportJob.class).usingJobData("team", "growth").usingJobData("n", 1),
        with(cron("0 0 9 ? * 2")).usingJobData("n", 2).withDescription("Mondays"));
    add("skips", job(ReportJob.class),
        with(cron("0 15 10 L * ?").withMisfireHandlingInstructionDoNothing())
            .endAt(Date.from(Instant.parse("2090-06-01T00:00:00Z"))));
    add("all", job(SyncJob.class),
        with(cronSchedule("0 0/20 * * * ?").inTimeZone(TimeZone.getTimeZone("GMT"))
            .withMisfireHandlingInstructionIgnoreMisfires()));
    add("offset", job(ReportJob.class),
        with(cronSchedule("0 0 9 * * ?").inTimeZone(TimeZone.getTimeZone("GMT+09:00"))));
    add("forever", job(ReportJob.class), with(repeatSecondlyForever(90)).withPriority(9));
    add("thrice", job(ReportJob.class), with(repeatMinutelyForTotalCount(3, 5)));
    add("a b", job(ReportJob.class), with(cron("0 0 1 * * ?")));
    add("a/b", job(ReportJob.class), with(cron("0 0 2 * * ?")));
    add("hours", job(ReportJob.class), with(interval().withIntervalInHours(5)));
    add("days", job(ReportJob.class), with(interval().withIntervalInDays(1)
        .inTimeZone(TimeZone.getTimeZone("America/New_York"))
        .preserveHourOfDayAcrossDaylightSavings(true)));
    add("weeks", job(ReportJob.class), with(interval().withIntervalInWeeks(1)));
    add("months", job(ReportJob.class), with(interval().withIntervalInMonths(1)));
    add("years", job(ReportJob.class), with(interval().withIntervalInYears(1)));
    add("fortnights", job(ReportJob.class), with(interval().withIntervalInWeeks(2)));
    add("office", job(ReportJob.class), with(dailyTimeIntervalSchedule()
        .onMondayThroughFriday().withIntervalInHours(1)));
    add("ended", job(ReportJob.class), with(cron("0 0 1 * * ? 2001")).startAt(new Date(0)));
    add("too-fast", job(ReportJob.class),
        with(simpleSchedule().withIntervalInMilliseconds(1).repeatForever()));

    quartz.addCalendar("holidays", new HolidayCalendar(), false, false);
    add("workdays", job(ReportJob.class), with(cron("0 0 8 * * ?")).modifiedByCalendar("holidays"));
    add("counter", job(CounterJob.class).withIdentity("counter"), with(cron("0 0 3 * * ?")));
    quartz.scheduleJob(with(cron("0 0 4 * * ?")).withIdentity("counter-2").forJob("counter").build());
    quartz.scheduleJob(
        job(ReportJob.class).build(), with(cron("0 0 5 * * ?")).withIdentity("daily", "old").build());
    quartz.pauseTriggers(GroupMatcher.triggerGroupEquals("old"));
    quartz.addJob(job(EndlessJob.class).withIdentity("by-hand").storeDurably().build(), false);
  }

  /** Quartz runs one of five hourly firings, all of them past, and is shut down. */
  static void stopped() throws Exception {
    var start = Date.from(Instant.now().minusSeconds(270 * 60));
    var fiveTimes = repeatMinutelyForTotalCount(5, 60);
    add("owes-all", job(LastJob.class),
        with(fiveTimes.withMisfireHandlingInstructionIgnoreMisfires()).startAt(start));
    quartz.start();
    LAST_RAN.await();
    quartz.shutdown(true);
    open("stopped", false);
    add("owes-one", job(LastJob.class), with(repeatMinutelyForTotalCount(5, 60)).startAt(start));
    add("owes-none", job(LastJob.class),
        with(cron("0 0 1 * * ? 2001").withMisfireHandlingInstructionDoNothing())
            .startAt(new Date(0)));
  }

  static void timers() throws Exception {
    var data = new JobDataMap();
    data.put("text", "it's 서울 😀 \\ lapse.x\n:key");
    data.put("long", 9007199254740993L);
    data.put("flag", true);
    data.put("ratio", 0.25);
    data.put("float", 0.1f);
    data.put("letter", 'x');
    data.put("nothing", (Object) null);
    data.put("price", new BigDecimal("-12345678901234567890.10"));
    data.put("uuid", UUID.fromString("f81d4fae-7dec-11d0-a765-00a0c91e6bf6"));
    data.put("date", START);
    data.put("instant", START.toInstant().plusMillis(5));
    data.put("day", LocalDate.of(2090, 3, 1));
    data.put("level", Level.GOLD);
    data.put("list", new ArrayList<>(List.of(1, "two")));
    data.put("map", new HashMap<>(Map.of("a", 1)));
    add("order-1", job(CancelOrderJob.class).usingJobData(data), once());
    add("overdue", job(CancelOrderJob.class), newTrigger().startAt(new Date(1_000_000)));
    add("dropped", job(CancelOrderJob.class),
        with(simpleSchedule().withMisfireHandlingInstructionNextWithRemainingCount())
            .startAt(new Date(1_000_000)));
    add("paused", job(CancelOrderJob.class), once());
    quartz.pauseTrigger(TriggerKey.triggerKey("paused"));
    add("object", job(CancelOrderJob.class)
        .usingJobData(new JobDataMap(Map.of("customer", new Customer("Kim")))), once());
  }

  static void add(String name, JobBuilder job, TriggerBuilder<?> builder) throws Exception {
    var trigger = (OperableTrigger) builder.withIdentity(name).build();
    quartz.scheduleJob(job.build(), trigger);
    var line = new StringJoiner("\t").add("fires").add(name);
    TriggerUtils.computeFireTimes(trigger, null, 20).forEach(at -> line.add("" + at.getTime()));
    System.out.println(line);
  }

  static JobBuilder job(Class<? extends Job> type) {
    return newJob(type);
  }

  static TriggerBuilder<?> once() {
    return newTrigger().startAt(START);
  }

  static TriggerBuilder<?> with(ScheduleBuilder<? extends Trigger> schedule) {
    return newTrigger().startAt(START).withSchedule(schedule);
  }

  static CronScheduleBuilder cron(String expression) {
    return cronSchedule(expression).inTimeZone(SEOUL);
  }

  static CalendarIntervalScheduleBuilder interval() {
    return calendarIntervalSchedule().inTimeZone(SEOUL);
  }

  static void open(String name, boolean useProperties) throws Exception {
    var settings = new Properties();
    Map.of(
            "scheduler.instanceName", name,
            "threadPool.threadCount", "2",
            "jobStore.class", "org.quartz.impl.jdbcjobstore.JobStoreTX",
            "jobStore.driverDelegateClass", "org.quartz.impl.jdbcjobstore.PostgreSQLDelegate",
            "jobStore.dataSource", "db",
            "jobStore.isClustered", "true",
            "jobStore.useProperties", "" + useProperties)
        .forEach((key, value) -> settings.put("org.quartz." + key, value));
    quartz = new StdSchedulerFactory(settings).getScheduler();
  }
}
