package shop;

import static jakarta.persistence.LockModeType.PESSIMISTIC_WRITE;

import jakarta.persistence.EntityManager;
import java.math.BigDecimal;
import java.time.Duration;
import lapse.spring.LapseTimers;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.http.HttpStatus;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

/** Each timer commits with the purchase that it is about. */
@RestController
@Transactional
class Checkout {
  private final EntityManager entities;
  private final LapseTimers timers;
  @Value("${shop.pay-within}") Duration payWithin;
  @Value("${shop.settle-after}") Duration settleAfter;

  Checkout(EntityManager entities, LapseTimers timers) {
    this.entities = entities;
    this.timers = timers;
  }

  @PostMapping("/purchases")
  public long buy(@RequestParam long seller, @RequestParam BigDecimal amount) {
    var purchase = new Purchase(seller, amount);
    entities.persist(purchase);
    timers.set("cancel_unpaid", purchase.id, payWithin);
    return purchase.id;
  }

  @PostMapping("/purchases/{id}/payment")
  public void pay(@PathVariable long id) {
    var purchase = entities.find(Purchase.class, id, PESSIMISTIC_WRITE);
    if (purchase == null || purchase.state != Purchase.State.UNPAID) {
      throw new ResponseStatusException(HttpStatus.CONFLICT, "There is no such unpaid purchase.");
    }
    purchase.state = Purchase.State.PAID;
    timers.cancel("cancel_unpaid", id);
    timers.set("settle", id, settleAfter, new Jobs.Settlement(purchase.sellerId, purchase.amount));
  }
}
