package lapse.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a bean's method the body of an action that is defined with {@code remote = true}.
 *
 * <p>The method returns nothing. It may take a {@link Firing}, and one parameter of any other type,
 * to which the payload is bound. Returning records success. Any exception fails the attempt;
 * {@link Veto}, {@link GiveUp} and {@link RetryAfter} also say what happens next.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface LapseAction {
  /** The action's name. */
  String value();

  /**
   * Whether the method runs in the transaction that records its success, so that its database work
   * commits exactly once. Turn it off for long work, which a crash can then repeat.
   */
  boolean transactional() default true;

  /**
   * The most firings that share a transaction when many are due, which is much faster. If one of
   * them fails, the others are rolled back and run again, so do nothing but database work.
   */
  int perTransaction() default 1;
}
