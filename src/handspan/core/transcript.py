"""A conversation: its full record, the part of it that the model sees, and its marks."""

import copy

from msgspec.structs import replace

from handspan.types.messages import (
    AssistantMessage,
    Call,
    Compaction,
    Marks,
    Message,
    ModelMessage,
    ToolMessage,
    UserMessage,
)

PAGING_TOOL = "read_result"
CLEARED_CHARS = 200
SUMMARY_HEADING = "[The earlier part of this conversation, in summary]\n"


class Transcript:
    __slots__ = ("calls", "messages", "pageable", "tokens", "unknown", "unlocked", "untrusted", "view")

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.view: list[ModelMessage] = []
        self.tokens = 0  # of the view: the provider's last count, and an estimate of what came since
        self.calls: dict[str, Call] = {}
        self.pageable: dict[str, str] = {}  # by call id, results that the model sees only part of
        self.untrusted: tuple[str, ...] = ()
        self.unlocked: tuple[str, ...] = ()
        self.unknown: dict[str, tuple[str, ...]] = {}  # call id: the tools that it makes need approval

    def copy(self) -> "Transcript":
        copied = Transcript()
        for name in self.__slots__:
            setattr(copied, name, copy.copy(getattr(self, name)))
        return copied

    def add(self, message: Message) -> None:
        self.messages.append(message)
        if isinstance(message, Compaction):
            self._compact(message)
            return
        self.view.append(message)
        self.tokens += len(message.content) // 4
        if isinstance(message, AssistantMessage):
            for call in message.calls:
                self.calls[call.id] = call
        elif message.marks:
            self.mark(message.call_id if isinstance(message, ToolMessage) else "", message.marks)

    def mark(self, call_id: str, marks: Marks) -> None:
        self.untrusted = tuple(dict.fromkeys(self.untrusted + marks.untrusted))
        self.unlocked = tuple(dict.fromkeys(self.unlocked + marks.unlocked))
        if marks.cleared:
            self.unknown = {
                id: tuple(name for name in names if name not in marks.cleared)
                for id, names in self.unknown.items()
            }
        if marks.unknown:
            self.unknown[call_id] = marks.unknown

    def in_doubt(self) -> tuple[str, ...]:
        """The tools whose calls need approval, because an earlier one has an unknown outcome."""
        return tuple(name for names in self.unknown.values() for name in names)

    def settle(self, result: ToolMessage) -> None:
        """Put a result in the place of an unknown outcome."""
        for messages in (self.messages, self.view):
            for index, message in enumerate(messages):
                if isinstance(message, ToolMessage) and message.call_id == result.call_id:
                    # Marks other than the doubt itself still hold.
                    marks = message.marks and replace(message.marks, unknown=())
                    messages[index] = replace(result, marks=marks)

    def drop_unanswered_media(self) -> None:
        """A file that made a run fail must not make every later turn fail too."""
        for index in range(len(self.view) - 1, -1, -1):
            message = self.view[index]
            if isinstance(message, AssistantMessage):
                return
            if message.media:
                self.view[index] = replace(message, content=f"{message.content}\n[file not read]", media=())

    def _compact(self, compaction: Compaction) -> None:
        cut = max(len(self.view) - compaction.keep, 0)
        while cut < len(self.view) and isinstance(self.view[cut], ToolMessage):
            cut += 1  # a call and its result stay or go together
        if compaction.content:
            self.view[:cut] = [UserMessage(SUMMARY_HEADING + compaction.content)]
        else:
            self.view[:cut] = map(self._cleared, self.view[:cut])
        self.tokens = sum(map(size, self.view)) // 4

    def _cleared(self, message: ModelMessage) -> ModelMessage:
        if not isinstance(message, ToolMessage) or not clearable(message):
            return message
        self.pageable.setdefault(message.call_id, message.content)
        note = f" [cleared to save space; {PAGING_TOOL} has it as {message.call_id[:100]}]"
        return replace(message, content=message.content[:CLEARED_CHARS] + note, media=())


def clearable(message: ModelMessage) -> bool:
    return isinstance(message, ToolMessage) and size(message) > 2 * CLEARED_CHARS


def size(message: ModelMessage) -> int:
    """In characters, counting a file as about 1,500 tokens."""
    if isinstance(message, AssistantMessage):
        return len(message.content) + sum(len(str(call.arguments)) + 40 for call in message.calls)
    return len(message.content) + 6000 * len(message.media)
