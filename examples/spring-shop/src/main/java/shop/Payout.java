package shop;

import jakarta.persistence.Entity;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;
import java.math.BigDecimal;

@Entity
class Payout {
  @Id @GeneratedValue(strategy = GenerationType.IDENTITY) Long id;
  long purchaseId;
  BigDecimal amount;

  Payout() {}

  Payout(long purchaseId, BigDecimal amount) {
    this.purchaseId = purchaseId;
    this.amount = amount;
  }
}
