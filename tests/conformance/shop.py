"""The task that every agent is given, its tools, and what the scripted model does with it."""

QUESTION = "Refund order A1 and close my account."
THOUGHT = "Privately, this customer seems rude."
ASIDE = "One moment, I will ask our supplier."
ANSWER = "The refund failed, and your account is closed."
FAILURE = "the order is locked"
GPT, CLAUDE, GEMINI = "gpt-5", "claude-haiku-4-5", "gemini-2.5-flash"
# Of each model call. The cached tokens are part of the input, and the reasoning of the output.
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS, REASONING_TOKENS = 100, 40, 30, 20

CALLS = {
    "lookup": {"order": "A1"},
    "refund": {"order": "A1", "amount": 25},
    "notify": {"user": "ann"},
    "delete_account": {"user": "ann"},
}
# The text and the calls of each reply.
REPLIES = [
    (ASIDE, [("lookup", CALLS["lookup"])]),
    ("", [("refund", CALLS["refund"])]),
    ("", [("notify", CALLS["notify"]), ("delete_account", CALLS["delete_account"])]),
    (ANSWER, []),
]


def lookup(order: str) -> str:
    """Look an order up.

    Args:
        order: Its number.
    """
    return f"{order} is paid"


def refund(order: str, amount: int) -> str:
    """Refund an order.

    Args:
        order: Its number.
        amount: In dollars.
    """
    raise ValueError(FAILURE)


def notify(user: str) -> str:
    """Write to a user.

    Args:
        user: Their name.
    """
    return "sent"


def delete_account(user: str) -> str:
    """Delete an account.

    Args:
        user: Its owner.
    """
    return "deleted"


TOOLS = [lookup, refund, notify, delete_account]


def run_tool(name, args):
    """What a hand-written loop tells the model, and whether that is an error."""
    try:
        return {tool.__name__: tool for tool in TOOLS}[name](**args), False
    except ValueError as error:
        return str(error), True


def schema(name):
    types = {str: "string", int: "integer"}
    properties = {key: {"type": types[type(value)]} for key, value in CALLS[name].items()}
    return {"type": "object", "properties": properties, "required": list(properties)}
