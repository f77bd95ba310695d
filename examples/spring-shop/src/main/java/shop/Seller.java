package shop;

import jakarta.persistence.Entity;
import jakarta.persistence.Id;
import java.math.BigDecimal;

@Entity
class Seller {
  @Id Long id;
  BigDecimal balance;
}
