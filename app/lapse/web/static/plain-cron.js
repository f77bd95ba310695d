// The editor's plain choices, to and from the cron expressions that stand for them.

const DAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];
const twoDigits = (number) => String(number).padStart(2, "0");

export function toCron({ mode, time, days, day, date }) {
  const [hour, minute] = time.split(":").map(Number);
  const [year, month, dayOfMonth] = date.split("-").map(Number);
  return {
    daily: `${minute} ${hour} * * *`,
    weekdays: `${minute} ${hour} * * MON-FRI`,
    weekly: `${minute} ${hour} * * ${days.join()}`,
    monthly: `${minute} ${hour} ${day} * *`,
    once: `0 ${minute} ${hour} ${dayOfMonth} ${month} ? ${year}`,
  }[mode];
}

// Null where no plain choice means exactly the same.
export function fromCron(expression) {
  if (/^\s*(\S+\s+){2}((\S+\s+){2}\?\s+\S+|\?(\s+\S+){3})\s*$/.test(expression)) return null; // its year is last
  const fields = expression.toUpperCase().replaceAll("?", "*").trim().split(/\s+/);
  const isUnix = fields.length === 5;
  const [second, minute, hour, day, month, weekday, year = "*"] = isUnix ? ["0", ...fields] : fields;
  const areNumbers = (...texts) => texts.every((text) => /^\d+$/.test(text));
  if (Number(second) !== 0 || !areNumbers(minute, hour)) return null;
  const time = `${twoDigits(hour)}:${twoDigits(minute)}`;
  if (weekday === "*" && areNumbers(day, month, year)) {
    return { mode: "once", time, date: `${year}-${twoDigits(month)}-${twoDigits(day)}` };
  }
  if (month !== "*" || year !== "*") return null;
  if (weekday === "*") {
    if (day === "*") return { mode: "daily", time };
    return /^(\d+|L)$/.test(day) ? { mode: "monthly", time, day: day.replace(/^0/, "") } : null;
  }
  if (day !== "*") return null;
  // Only in five fields does a weekday's number mean the same in every dialect.
  const named = isUnix ? weekday.replace(/[0-7]/g, (number) => DAYS.at(number - 1)) : weekday;
  if (named === "MON-FRI") return { mode: "weekdays", time };
  const days = named.split(",");
  return days.every((name) => DAYS.includes(name)) ? { mode: "weekly", time, days } : null;
}
