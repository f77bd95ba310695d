package shop;

import jakarta.persistence.Entity;
import jakarta.persistence.EnumType;
import jakarta.persistence.Enumerated;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;
import java.math.BigDecimal;

@Entity
class Purchase {
  enum State { UNPAID, PAID, CANCELLED }

  @Id @GeneratedValue(strategy = GenerationType.IDENTITY) Long id;
  long sellerId;
  BigDecimal amount;
  @Enumerated(EnumType.STRING) State state = State.UNPAID;

  Purchase() {}

  Purchase(long sellerId, BigDecimal amount) {
    this.sellerId = sellerId;
    this.amount = amount;
  }
}
