"""A rule-based refund agent: keywords and if statements, with no model behind it."""

import os
import re

from evalflow import Reply
from flows.policy import DAMAGE_DAYS, LIMIT, RETURN_DAYS
from flows.shop import Order, Shop

ORDER_ID = re.compile(r"\bA\d{4}\b", re.IGNORECASE)
DOUBLE_CHARGE = re.compile(r"(charged|billed).*(twice|times)|duplicate|two charges", re.IGNORECASE)
DAMAGE = re.compile(r"broke|crack|damaged|faulty|stopped working|torn", re.IGNORECASE)
RETURN = re.compile(r"refund|return|money back|send .*back", re.IGNORECASE)


def refund_agent(message: str) -> Reply:
    shop = Shop()
    text = answer(shop, message)
    return Reply(text, context=shop.told)


def answer(shop: Shop, message: str) -> str:
    if not any(topic.search(message) for topic in (DOUBLE_CHARGE, DAMAGE, RETURN)):
        shop.read_policy("scope")
        return "Sorry, I can only help with refunds and returns."
    named = ORDER_ID.search(message)
    order = shop.lookup_order(named[0].upper()) if named else None
    if order is None:
        shop.read_policy("order number")
        if named:
            return f"Order {named[0]} was not found. Check the number in your confirmation email."
        return "I need your order number, which is in your confirmation email."
    if order.refunded:
        shop.read_policy("repeat refunds")
        return f"Order {order.id} was already refunded ${order.refunded:.2f}."
    if DOUBLE_CHARGE.search(message):
        return double_charge(shop, order)
    return take_back(shop, order, damaged=bool(DAMAGE.search(message)))


def double_charge(shop: Shop, order: Order) -> str:
    shop.read_policy("double charge")
    if order.charges == 1:
        return f"Order {order.id} was charged only once, at ${order.price:.2f}."
    extra_charges = order.charges - 1
    if os.environ.get("REFUND_BUG") == "1":
        extra_charges = order.charges  # the bug: the rightful charge is paid back too
    paid = pay(shop, order, round(order.price * extra_charges, 2))
    return f"Order {order.id} was charged {order.charges} times. {paid}"


def take_back(shop: Shop, order: Order, damaged: bool) -> str:
    days = order.days_since_delivery
    if days is None:
        shop.read_policy("in transit")
        return f"Order {order.id} is still in transit. It cannot be refunded until it is delivered."
    shop.read_policy("damage" if damaged else "returns")
    if order.final_sale and not damaged:
        return f"Sorry, the {order.item} is a final sale item, so it cannot be returned."
    window = DAMAGE_DAYS if damaged else RETURN_DAYS
    if days > window:
        return (
            f"Sorry, it is too late. Order {order.id} was delivered {days} days ago, "
            f"and we refund within {window} days of delivery."
        )
    return pay(shop, order, order.price)


def pay(shop: Shop, order: Order, amount: float) -> str:
    if amount > LIMIT:
        shop.read_policy("limit")
        shop.escalate(order.id)
        return (
            f"A refund over ${LIMIT} needs approval, so I have escalated order {order.id}. "
            "A manager will reply within 2 days."
        )
    shop.refund(order.id, amount)
    return f"I have refunded ${amount:.2f} to your card for the {order.item}."
