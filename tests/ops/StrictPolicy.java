import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** What a managed broker's small plan allows. */
public class StrictPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (topic.configs().containsKey("segment.ms")) {
            throw new PolicyViolationException("This plan does not allow segment.ms");
        }
        if (topic.numPartitions() != null && topic.numPartitions() > 20) {
            throw new PolicyViolationException("This plan allows 20 partitions");
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
