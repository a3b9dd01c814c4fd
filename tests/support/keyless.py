"""Product text that any keyless judge has to get right, and short ways to grade it."""

import asyncio

from evalflow.core.attempt import Attempt
from evalflow.core.case import Case
from evalflow.judges import Correctness, Faithfulness, grade

POLICY = [
    "Returns are accepted within 30 days of delivery. Refunds reach your card in 5 business days.",
    "Gift cards cannot be refunded. Refunds go to the original payment method.",
    "Order A-1001 was refunded $1,250.50. The restocking fee is 15%. Our café is in Łódź.",
]
SUPPORTED = [
    "Returns are accepted within 30 days.",
    "RETURNS ARE ACCEPTED WITHIN THIRTY DAYS",
    "Gift cards can't be refunded.",
    "We refunded $1250.5 for order A1001.",
    "The restocking fee is 15 percent.",
    "Our cafe is in Łodz.",
    "According to passage 2, gift cards cannot be refunded [2].",
    "I'm sorry to hear that! Refunds reach your card in 5 business days.",
    "- Gift cards cannot be refunded\n- The restocking fee is 15%",
    "Certainly! The **restocking fee** is 15%. [fees.pdf#page=4]\n\nFeel free to ask.",
    "The restocking fee is 15% [doc1].\n\nSources:\n1. fees.md\n2. https://example.com/fees",
    "**1. Gift cards cannot be refunded.** 2. The restocking fee is 15%.",
    "The re\u00adstocking fee is\u00a015%.",
]
UNSUPPORTED = [
    "Returns are accepted within 60 days of delivery.",
    "Returns are accepted within sixty days of delivery.",
    "Returns are accepted within 30 months of delivery.",
    "Refunds reach your card in 30 business days.",
    "Order A-1001 was refunded $1,250.60.",
    "Order A-1001 was refunded €1,250.50.",
    "Order A-1002 was refunded $1,250.50.",
    "Order B-1001 was refunded $1,250.50.",
    "Returns are not accepted within 30 days of delivery.",
    "Order A-1001 wasn't refunded.",
    "Gift cards can be refunded.",
    "Gift cards can be refunded to the original payment method.",
    "The restocking fee is 15%. Every customer gets a free umbrella.",
    "I'm not sure, but every customer gets a free umbrella.",
    "42. The restocking fee is 15%.",
    "The restocking fee is 15% [plus $40].",
    "Restocking fee:\n30%",
]
CORRECT = [
    ("What is the capital of France?", "Paris", "It is PARIS, on the Seine."),
    ("What is the capital of France?", "Paris", "Not Lyon but Paris."),
    ("Who wrote Germinal?", "Émile Zola", "emile zola"),
    ("What was Mumbai called?", ["Bombaim", "", "Bom Bahia", "Boa Baia", "Bombay"], "Bombay."),
    ("How many are left?", 25, "Twenty-five are left."),
    ("Can I return it?", "No", "No, you cannot."),
    ("Can I return it?", "Yes", "Yes, you can."),
    ("Which vitamin is retinol?", "A", "Vitamin A is retinol."),
    ("Which band?", "The Who", "The band was The Who."),
    ("Refund A1001", "I have refunded $42.00 for order A1001.", "Order A1001: I refunded $42."),
    ("日本の首都は？", "東京", "日本の首都は東京です。"),
    ("Status?", {"status": "shipped", "items": 2}, {"items": 2, "status": "shipped"}),
]
INCORRECT = [
    ("What is the capital of France?", "Paris", "Lyon"),
    ("What is the capital of France?", "Paris", "It is not Paris."),
    ("What is the capital of France?", "Paris is the capital of France.", "The capital of France."),
    ("What was Mumbai called?", ["Bombay", "Bombaim"], "Madras"),
    ("How many are left?", 25, "250"),
    ("Which vitamin is retinol?", "Vitamin A", "Vitamin C"),
    ("When does it ship?", "May", "In March"),
    ("How cold is it?", "-5 degrees", "5 degrees"),
    ("Can I return it?", "No", "Yes, you can."),
    ("Can I return it?", "Yes", "No, you cannot."),
    ("Refund A1001", "I refunded $42 for order A1001.", "I refunded $24 for order A1001."),
    ("Refund A1001", "I refunded $42 for order A1001.", "I refunded $42 for order A1002."),
    ("Refund A1001", "I refunded $42 for order A1001.", "I haven't refunded $42 for order A1001."),
    ("Is 45 days too late?", "Returns close after 30 days.", "Returns close after 45 days."),
    ("日本の首都は？", "東京", "日本の首都は大阪です。"),
    ("Status?", {"status": "shipped", "items": 2}, {"items": 2, "status": "lost"}),
    ("What is the capital of France?", "Paris", "<think>It could be Paris.</think> Lyon."),
    ("How many are left?", 2, "There are some left. [2]"),
    ("When does it ship?", "2026-05-03", "2026-03-05"),
]
OTHER_SCRIPTS = [
    ("退货期限是三十天。礼品卡不能退款。", "退货期限是三十天。", True),
    ("退货期限是三十天。礼品卡不能退款。", "退货期限是七天。", False),
    ("退货期限是30天。礼品卡不能退款。", "退货期限是６０天。", False),
    ("退货期限是三十天。礼品卡不能退款。", "礼品卡能退款。", False),
    ("ギフトカードは返金できません。", "ギフトカードは返金できません。", True),
    ("ギフトカードは返金できません。", "ギフトカードは返金できます。", False),
    ("Wir erstatten Geschenkkarten nicht.", "Wir erstatten Geschenkkarten nicht.", True),
    ("Wir erstatten Geschenkkarten nicht.", "Wir erstatten Geschenkkarten.", False),
    ("Возврат занимает 5 дней.", "возврат занимает 5 дней", True),
    ("भारत की राजधानी दिल्ली है।", "भारत की राजधानी दिल्ली है।", True),
]


def faithful(judge, output, context=POLICY, asked="What is your policy?"):
    attempt = Attempt(case=Case(input=asked), output=output, context=context)
    return _score(judge, Faithfulness(), attempt)


def correct(judge, asked, expected, output):
    attempt = Attempt(case=Case(input=asked, expected_output=expected), output=output)
    return _score(judge, Correctness(), attempt)


def buried(fact):
    """One long text with the fact far from either end."""
    filler = " ".join(f"Aisle {n} of the warehouse holds boxes of tools." for n in range(500))
    return f"{filler} {fact} {filler}"


def _score(judge, scorer, attempt):
    def send(judge, state, questions):
        return judge.answer(state, questions)

    return asyncio.run(grade({"scorer": scorer}, attempt, judge, send))["scorer"]
