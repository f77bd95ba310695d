import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.FileReader;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDateTime;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.support.serializer.JsonSerializer;

/** Publishes with Spring Kafka's defaults, and then runs Debezium until it is killed. */
public class Publishers {
    public record OrderCreated(LocalDateTime payBy, Instant shipBy, BigDecimal total) {}

    public record OrderPaid(String method) {}

    public static void main(String[] arguments) throws Exception {
        Map<String, Object> kafka = Map.of("bootstrap.servers", arguments[0]);
        var template = new KafkaTemplate<>(new DefaultKafkaProducerFactory<String, Object>(
                kafka, new StringSerializer(), new JsonSerializer<>()));
        var created = new OrderCreated(
                LocalDateTime.parse("2090-01-31T18:00"),
                Instant.parse("2090-01-31T09:00:00Z"),
                new BigDecimal("19.90"));
        template.send(arguments[1], "paid", created);
        template.send(arguments[1], "paid", new OrderPaid("card"));
        template.send(arguments[1], "unpaid", created).get();

        var properties = new Properties();
        properties.load(new FileReader(arguments[2]));
        var producer = new KafkaProducer<>(kafka, new ByteArraySerializer(), new ByteArraySerializer());
        DebeziumEngine.create(Connect.class)
                .using(properties)
                .notifying(change -> producer.send(asKafkaConnectWould(change.value())))
                .build()
                .run();
    }

    static ProducerRecord<byte[], byte[]> asKafkaConnectWould(SourceRecord change) {
        var json = new JsonConverter();
        json.configure(Map.of(), false);
        var topic = change.topic();
        var record = new ProducerRecord<>(
                topic,
                json.fromConnectData(topic, change.keySchema(), change.key()),
                json.fromConnectData(topic, change.valueSchema(), change.value()));
        for (var header : change.headers()) {
            var text = new SimpleHeaderConverter()
                    .fromConnectHeader(topic, header.key(), header.schema(), header.value());
            record.headers().add(header.key(), text);
        }
        return record;
    }
}
