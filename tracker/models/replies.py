"""Reading a model that gives no log-probabilities, by drawing its replies."""

import math

from tracker.engine.instruments.readings import Asking, Question, Reading, clean_thought
from tracker.engine.instruments.replies import named_option
from tracker.models.chat_api import content_of, reasoning_of
from tracker.models.remote import ServerReader, as_context
from tracker.models.server_errors import Declined


class ReplyReader(ServerReader):
    """Each sample is one request, and counts for the option that its reply names."""

    def _read_one(
        self, question: Question, sample: int, asking: Asking, thought: str | None = None
    ) -> Reading:
        messages = asking.messages(question)
        start = question.prefill.rstrip(" ") if self._server.continues else ""
        sampling = {
            "temperature": asking.temperature,
            "top_p": asking.top_p,
            "seed": asking.seed_for(question, sample),
        }
        try:
            reply = self._ask(messages, start, self._server.reply_tokens, **sampling)
        except Declined as error:
            self._warn_declined(error, question)
            reply, text, thought, usage = None, "", None, None
        else:
            text = clean_thought(content_of(reply))
            thought, usage = clean_thought(reasoning_of(reply)) or None, reply.usage
            if getattr(reply.choices[0], "finish_reason", None) == "length" and not text.strip():
                self._warn(
                    f"{self._server.model} used up reader.reply_tokens before it wrote an answer. "
                    "Raise that key, or turn its reasoning off with reader.extra_body."
                )
        # What a model thinks aloud is no part of its answer, even if it is cut off.
        answer = text.rpartition("</think>")[2].partition("<think>")[0]
        place = named_option(answer, question)
        lp = [0.0 if n == place else -math.inf for n in range(len(question.answers))]
        tokens = (getattr(usage, key, None) for key in ("prompt_tokens", "completion_tokens"))
        model, provider = self._served.get("", (None, None))
        key = question.item_id, question.frame, sample
        return Reading(
            *key,
            as_context(messages, start),
            thought,
            question.answers,
            [None] * len(lp) if reply is None else lp,
            model,
            provider,
            text,
            *tokens,
        )
