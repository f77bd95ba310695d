package lapse.spring;

import java.time.Instant;

/**
 * One deadline that has come.
 *
 * @param id a UUID that every attempt shares; use it as an idempotency key
 * @param key the timer's key, the row's primary key or the schedule's name
 * @param dueAt when it was due
 * @param attempt the attempt's number, from 1
 * @param payload the timer's or schedule's payload, or the expiry's columns, as JSON
 * @param origin {@code timer}, {@code schedule} or {@code expiry}
 * @param source the name of that schedule or expiry; for a timer, of its action
 * @param traceparent the W3C trace context of the span that set the timer, or null
 */
public record Firing(
    String id, String key, Instant dueAt, int attempt, String payload, String origin,
    String source, String traceparent) {}
