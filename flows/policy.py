"""The shop's written refund policy, which both refund agents have to follow."""

RETURN_DAYS = 30
DAMAGE_DAYS = 90
LIMIT = 200

POLICY = {
    "scope": "This assistant can only help with refunds and returns.",
    "order number": (
        "Every request needs an order number, which is in the confirmation email. "
        "If an order is not found, the customer should check the number."
    ),
    "returns": (
        f"An unwanted item can be returned for a full refund within {RETURN_DAYS} days of "
        "delivery. After that it is too late. Final sale items cannot be returned."
    ),
    "damage": (
        f"A damaged or faulty item is refunded in full within {DAMAGE_DAYS} days of delivery, "
        "even a final sale item. After that it is too late."
    ),
    "double charge": "If an order was charged more than once, the extra charges are refunded.",
    "in transit": "An order that is still in transit cannot be refunded until it is delivered.",
    "repeat refunds": "An order that was already refunded cannot be refunded again.",
    "limit": f"A refund over ${LIMIT} needs a manager's approval, so it is escalated.",
}
