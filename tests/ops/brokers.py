"""A cluster of several brokers."""

from lapse.dev import KafkaServer


def another_broker(first, directory, number):
    other = KafkaServer(directory / str(number))
    other.cluster_id = first.cluster_id
    other.properties |= {
        "node.id": str(number),
        "process.roles": "broker",
        "listeners": other.properties["advertised.listeners"],
        "controller.quorum.voters": first.properties["controller.quorum.voters"],
    }
    return other
