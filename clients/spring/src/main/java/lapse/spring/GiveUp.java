package lapse.spring;

/** Throw it to park a firing at once, when trying again cannot help. */
public class GiveUp extends RuntimeException {
  public GiveUp(String message) {
    super(message);
  }

  public GiveUp(String message, Throwable cause) {
    super(message, cause);
  }
}
