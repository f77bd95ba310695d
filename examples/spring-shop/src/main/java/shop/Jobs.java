package shop;

import static jakarta.persistence.LockModeType.PESSIMISTIC_WRITE;

import jakarta.persistence.EntityManager;
import java.math.BigDecimal;
import lapse.spring.Firing;
import lapse.spring.LapseAction;
import lapse.spring.Veto;
import org.springframework.stereotype.Component;

@Component
class Jobs {
  record Settlement(long seller, BigDecimal amount) {}

  private final EntityManager entities;

  Jobs(EntityManager entities) {
    this.entities = entities;
  }

  /** Unpaid purchases can fall due in crowds, and these quick firings may share a transaction. */
  @LapseAction(value = "cancel_unpaid", perTransaction = 100)
  public void cancelUnpaid(Firing firing) {
    var purchase = entities.find(Purchase.class, Long.valueOf(firing.key()), PESSIMISTIC_WRITE);
    if (purchase.state != Purchase.State.UNPAID) {
      throw new Veto("It was paid at the last moment.");
    }
    purchase.state = Purchase.State.CANCELLED;
  }

  /** Nothing here guards against a second run: the work commits with the record that it is done. */
  @LapseAction("settle")
  public void settle(Firing firing, Settlement settlement) {
    entities.persist(new Payout(Long.parseLong(firing.key()), settlement.amount()));
    var seller = entities.find(Seller.class, settlement.seller(), PESSIMISTIC_WRITE);
    seller.balance = seller.balance.add(settlement.amount());
  }
}
