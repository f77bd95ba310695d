package lapse.spring;

/** Throw it to decline a firing. Its transaction is rolled back, and it is not tried again. */
public class Veto extends RuntimeException {
  public Veto(String reason) {
    super(reason);
  }
}
