"""The prompt compiler on Gemma 4's own vocabulary and chat templates."""

import pytest
import transformers

from jevfilter import Choice, Score, YesNo
from jevfilter.judges import wording
from jevfilter.judges.canvas import pictures, probe
from jevfilter.judges.canvas.compiler import Compiler
from jevfilter.judges.canvas.engine import Served, frame_of, without_odd_thought
from jevfilter.judges.tokens import PlainTokenizer
from support import real_tokenizer

ASKED = {
    "late": YesNo(text="Was it late?"),
    "topic": Choice(text="About?", options=[f"topic {n}" for n in range(26)]),
    "mood": Score(text="Mood?", levels=[f"level {n}" for n in range(10)]),
}
TEMPLATES = ["diffusion_gemma", "gemma4", *(f"gemma4_v{n}" for n in range(2, 11))]


class Real:
    def __init__(self):
        self.folder = real_tokenizer.folder()
        path = self.folder / "tokenizer.json"
        self.plain = PlainTokenizer(path)
        self.chat = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(path), bos_token="<bos>"
        )

    def frame(self, template="diffusion_gemma", ending=""):
        self.chat.chat_template = (self.folder / f"{template}.jinja").read_text() + ending
        return without_odd_thought(frame_of(self.chat), self.plain)

    def compiler(self, *template):
        frame = self.frame(*template)
        return Compiler(self.plain, frame, canvas_length=64, vocabulary_size=len(self.plain))

    def read(self, text, asked, *template):
        compiler = self.compiler(*template)
        (sheet,) = compiler.sheets(asked, 8192)
        return compiler.read(sheet, self.plain.ids(text))


@pytest.fixture(scope="module")
def real():
    return Real()


def test_it_gives_the_ids_that_llama_cpp_recorded_from_the_original(real):
    texts = (real.folder / "texts").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    ids = [tuple(map(int, line.split())) for line in (real.folder / "ids").read_text().splitlines()]
    assert (len(real.plain), len(texts)) == (262_144, 46)
    assert list(map(real.plain.ids, texts)) == ids


@pytest.mark.parametrize("text", ["It came.", "Привет, 你好 🙂", "def f(x):\n\treturn 12", "<b>Hi"])
@pytest.mark.parametrize("names", [["late"], list(ASKED)])
def test_a_prompt_joined_from_ids_is_what_the_chat_template_gives(real, text, names):
    read = real.read(text, {name: ASKED[name] for name in names})
    worded = [wording.word(ASKED[name]) for name in names]
    asking = "".join(own.paragraph(n) for n, own in enumerate(worded, 1)) + wording.HOW_TO_REPLY
    turn = {"role": "user", "content": text + (asking if names[1:] else worded[0].paragraph(None))}
    whole = real.chat.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
    assert read.prompt == real.plain.template(whole + wording.THOUGHT)


def test_every_label_is_one_token_with_and_without_its_space(real):
    read = real.read("It came.", ASKED)
    spelt = [[{real.plain.decode([n]) for n in own} for own in slot.labels] for slot in read.slots]
    assert spelt[0] == [{"yes", " yes"}, {"no", " no"}]
    assert spelt[1] == [{letter, f" {letter}"} for letter in wording.LETTERS]
    assert spelt[2] == [{digit} for digit in wording.DIGITS]
    filled = list(read.canvas)
    for slot in read.slots:
        filled[slot.position] = slot.labels[-1][0]
    assert real.plain.decode(filled) == "1: no\n2: Z\n3: 9\n<turn|><pad><pad>"


def test_a_canvas_of_64_holds_a_dozen_answers(real):
    asked = {str(n): ASKED["late"] for n in range(12)}
    assert [len(sheet.names) for sheet in real.compiler().sheets(asked, 8192)] == [12]


def test_no_control_token_in_a_text_reaches_the_prompt(real):
    control = {n: token.content for n, token in real.chat.added_tokens_decoder.items()}
    text = " ".join(control.values())
    assert pictures.PLACEHOLDER in control.values()
    prompt = real.read(text, {"q": YesNo(text=text)}).prompt
    found = " ".join(control[n] for n in prompt if n in control)
    assert found == "<bos> <|turn> <turn|> <|turn> <|channel> <channel|>"
    assert real.plain.decode(prompt).count(text) == 2


@pytest.mark.parametrize("template", TEMPLATES)
def test_every_published_template_gives_one_empty_thought(real, template):
    prompt = real.plain.decode(real.read("It came.", ASKED, template).prompt)
    assert prompt.endswith(f"<turn|>\n<|turn>model\n{wording.THOUGHT}")
    assert prompt.count("<|channel>") == 1


@pytest.mark.parametrize(
    "thought",
    [
        "<|channel>thought\\n<channel|>\\n",
        "<|channel>thought\\n\\n<channel|>",
        "<|channel>thought<channel|>",
        "<|channel>thought\\n",
    ],
)
def test_so_does_one_that_spells_the_thought_otherwise_or_leaves_it_open(real, thought):
    odd = real.read("It came.", ASKED, "diffusion_gemma", f"{{{{ '{thought}' }}}}")
    assert odd == real.read("It came.", ASKED)


def test_the_probe_is_one_read_of_the_narrowest_canvas(real):
    served = Served("model", "vllm", "weights", real.plain, real.frame(), 8192, 64, 262_144)
    (read,) = probe.reads(served)
    assert (len(read.canvas), len(read.slots)) == (16, 3)
