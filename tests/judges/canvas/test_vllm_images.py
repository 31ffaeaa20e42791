"""Images, and a tight token budget, against the real vLLM. Both need engines of their own."""

import dataclasses
import json
import subprocess
from urllib.parse import urlencode

import pytest
import torch
import transformers
from PIL import Image as Pillow

import parcels
import tiny_checkpoint
from jevfilter import Request, Response, TorchJudge, VllmJudge
from jevfilter._util import sync
from jevfilter.core.image import Image
from jevfilter.judges import images
from jevfilter.judges.canvas import agreement, pictures, probe, torch_engine, vllm_server
from jevfilter.judges.canvas.engine import Job
from support import real_vllm, seeing_checkpoint
from support.pictures import blotches, saved
from support.real_vllm import CONTEXT_LENGTH

BUDGET = 88  # Five canvases and a half.
ASKED = {name: parcels.QUESTIONS[name] for name in ("weight", "city")}
PLACEHOLDER = 9
RESIZING = 0.005  # vLLM resizes with torchvision, and the torch judge with Pillow.


def request(*files, text="It rained all morning.", questions=ASKED):
    return Request(text=text, questions=questions, images=[Image(data=file) for file in files])


SHOWN = [
    request(),
    request(blotches(1)),
    request(blotches(2)),
    request(blotches(1, (30, 900), "JPEG"), blotches(3, (1, 1), "GIF"), text="<|image|><image|>"),
    request(blotches(1)[:200]),
]
# All but a few of its tokens come from the prefix cache, so many canvases are due in one step.
CROWD = [request(text="The van needs new tyres. " * 40)] * 8


@pytest.fixture(scope="module")
def seeing(tiny, tmp_path_factory):
    return seeing_checkpoint.build(tiny, tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="module")
def reference(seeing):
    return TorchJudge(seeing, context_length=CONTEXT_LENGTH)


@pytest.fixture(scope="module")
def engines(vllm_environment, seeing, tmp_path_factory):
    folder = tmp_path_factory.mktemp("in-process")
    batches = [[own.model_dump_json() for own in batch] for batch in (SHOWN, CROWD[:1], CROWD)]
    (folder / "asked.json").write_text(json.dumps(batches))
    own = {"max_num_batched_tokens": BUDGET, "limit_mm_per_prompt": {"image": 2, "video": 0}}
    options = real_vllm.ENGINE | own | {"language_model_only": False}
    query = urlencode({f"engine.{key}": json.dumps(value) for key, value in options.items()})
    command = [real_vllm.BIN / "python", "-m", "support.in_process_images"]
    flags = ["--diffusion-config", '{"canvas_length":64}', "--enable-per-request-metrics"]
    flags += ["--enable-scale-out", "--max-logprobs", "128"]
    with (
        real_vllm.serve(seeing, tmp_path_factory.mktemp("server"), *flags, engine=own) as server,
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*command, f"vllm:{seeing}?{query}", folder], env=vllm_environment, stderr=log
        ) as process,
    ):
        yield server, process, folder
        process.terminate()


@pytest.fixture(scope="module")
def server(engines):
    return engines[0].wait()


@pytest.fixture(scope="module")
def judge(server):
    judge = VllmJudge(server.url)
    judge.describe()
    return judge


def gap(responses, others):
    return max(
        abs(p - other.answers[name].probabilities[label])
        for response, other in zip(responses, others, strict=True)
        for name, answer in response.answers.items()
        for label, p in answer.probabilities.items()
    )


def check(responses, reference):
    *sound, damaged = responses
    difference = gap(sound, reference.ask_many(SHOWN[:-1]))
    effects = [gap([sound[a]], [sound[b]]) for a, b in ((0, 1), (1, 2))]
    print(f"within {difference:.1e} of transformers, and images move it by {effects}")
    assert difference < RESIZING < 0.02 < min(effects)
    assert {outcome.cause for outcome in damaged.answers.values()} == {"unreadable"}


@pytest.mark.vllm
def test_over_http_images_move_the_numbers_as_in_transformers(judge, reference):
    info = judge.describe()
    assert info.roles[images.ROLE] == info.fingerprint
    check(judge.ask_many(SHOWN), reference)


@pytest.mark.vllm
def test_images_go_with_every_window_and_count_against_the_context(server, judge, reference):
    shown = request(blotches(4, (4000, 4)), blotches(5), text="Our driver likes <|image|>. " * 30)
    with server.recording() as reads:
        response = judge.ask(shown)
    reads = [read for read in reads if PLACEHOLDER in read["prompt"]]
    assert len({tuple(read["prompt"]) for read in reads}) == response.answers["city"].windows > 1
    assert {read["prompt"].count(PLACEHOLDER) for read in reads} == {70 + 60}
    assert max(len(read["prompt"]) for read in reads) + 16 < CONTEXT_LENGTH
    assert gap([response], [reference.ask(shown)]) < RESIZING


@pytest.mark.vllm
def test_more_images_than_the_server_takes_fail_alone(judge):
    many, one = judge.ask_many([request(*map(blotches, range(3))), SHOWN[1]])
    assert "refused the images" in many.answers["city"].message
    assert one.answers["city"].judged


@pytest.mark.vllm
@pytest.mark.parametrize("is_timed", [True, False])
def test_a_canvas_cut_by_the_budget_gets_a_200_and_is_read_again(
    judge, reference, monkeypatch, is_timed
):
    parse, outputs = vllm_server._output, []

    def watched(reply):
        outputs.append(output := parse(reply))
        return output if is_timed else dataclasses.replace(output, is_whole=None)

    monkeypatch.setattr(vllm_server, "_output", watched)
    responses = [judge.ask(CROWD[0])]
    while all(output.is_whole for output in outputs) and len(responses) < 50:
        responses += judge.ask_many(CROWD)
    assert {len(output.rows) for output in outputs if not output.is_whole} == {16}
    assert gap(responses, [reference.ask(CROWD[0])] * len(responses)) < 0.001


@pytest.mark.vllm
def test_in_process_both_agree_with_transformers(engines, judge, reference):
    _, process, folder = engines
    assert process.wait(900) == 0, (folder / "log").read_text()[-4000:]
    details, batches = json.loads((folder / "answered.json").read_text())
    shown, _, crowd = ([Response.model_validate(own) for own in batch] for batch in batches)
    check(shown, reference)
    assert gap(crowd, reference.ask_many(CROWD)) < 0.001
    assert details["cuts"] == "detected by vLLM's timings"
    assert details["runtime"] == "vllm-0.35.0, dtype float32, cache auto"
    assert agreement.distance(details["probe"], judge.describe().details["probe"]) < 0.05


def test_the_torch_judge_shows_an_image_as_transformers_own_forward_does(seeing):
    """With no sliding window in the way, which is the one difference that is meant."""
    engine = torch_engine.TorchEngine(str(seeing), "cpu", None, 64, CONTEXT_LENGTH)
    config = transformers.DiffusionGemmaConfig.from_pretrained(seeing)
    config.text_config.sliding_window = 1024
    model = transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(seeing, config=config)
    engine._model, picture = model, pictures.decode(Image(data=blotches(1)), 70)
    read = probe.reads(engine.served, [PLACEHOLDER])[0]
    rows, _ = engine._forward(read, Job(pictures=(picture,)))
    found = transformers.Gemma4ImageProcessorPil(max_soft_tokens=70)(
        picture.pixels, return_tensors="pt"
    )
    text = engine.served.tokenizer.decode(read.prompt)
    spelt = f"<|image>{'<|image|>' * int(found.pop('num_soft_tokens_per_image')[0])}<image|>"
    prompt = engine.served.tokenizer.template(text.replace("<|image|>", spelt))
    with torch.inference_mode():
        logits = model(
            torch.tensor([prompt]), decoder_input_ids=torch.tensor([read.canvas]), **found
        ).logits
    theirs = logits[0].log_softmax(-1)[:, read.label_ids]
    assert torch.allclose(torch.tensor([list(row.values()) for row in rows]), theirs, atol=1e-3)


def test_a_request_without_images_gets_the_numbers_of_a_blind_judge(reference, tiny):
    blind = TorchJudge(tiny, context_length=CONTEXT_LENGTH)
    assert blind.ask(SHOWN[0]).answers == reference.ask(SHOWN[0]).answers
    assert blind.ask(SHOWN[1]).answers["city"] == images.BLIND


def test_a_model_that_takes_images_and_ignores_them_is_blind(tiny, tmp_path):
    info = TorchJudge(seeing_checkpoint.build(tiny, tmp_path, strength=0)).describe()
    assert (info.roles, info.details["images"]) == ({}, "no: the model ignores them")


def test_the_probe_passes_another_precision_and_fails_other_weights(seeing):
    def taken(engine):
        return sync.run(probe.take(engine.served, lambda read: engine.run(read, Job())))

    exact, rounded = (
        torch_engine.TorchEngine(str(seeing), "cpu", dtype, 64, CONTEXT_LENGTH)
        for dtype in ("float32", "bfloat16")
    )
    first = taken(exact)
    torch.manual_seed(0)
    exact._model = tiny_checkpoint.build_model().eval()
    gaps = [agreement.distance(first, taken(engine)) for engine in (rounded, exact)]
    print(gaps)
    assert gaps[0] < agreement.TOLERANCE < gaps[1]


def test_an_image_needs_no_text(reference):
    one, other = reference.ask_many([request(blotches(n), text="") for n in (1, 2)])
    assert gap([one], [other]) > 0


def test_the_classifier_is_blind(seeing):
    assert TorchJudge(seeing, read="classifier").ask(SHOWN[1]).answers["city"] == images.BLIND


def test_images_that_leave_no_room_are_too_long(reference):
    outcome = reference.ask(request(*map(blotches, range(8)))).answers["city"]
    assert (outcome.cause, "images" in outcome.message) == ("too_long", True)


def turned():
    pixels, exif = Pillow.new("RGB", (40, 20), "red"), Pillow.Exif()
    exif[0x0112] = 6
    return saved(pixels, exif=exif)


@pytest.mark.parametrize(
    ("file", "size", "colour"),
    [
        (turned(), (20, 40), (255, 0, 0)),
        (saved(Pillow.new("RGBA", (8, 8), (0, 0, 0, 0))), (8, 8), (255, 255, 255)),
        (saved(Pillow.new("I;16", (8, 8), 128 * 256)), (8, 8), (128, 128, 128)),
        (saved(Pillow.new("CMYK", (3, 1), (0, 0, 0, 255)), "JPEG"), (4, 4), (0, 0, 0)),
        (saved(Pillow.new("1", (960, 960))), (480, 480), (0, 0, 0)),
    ],
    ids=["turned", "transparent", "16 bits", "a sliver", "large"],
)
def test_an_image_is_decoded_as_a_browser_shows_it(file, size, colour):
    pixels = pictures.decode(Image(data=file), tokens=100).pixels
    assert (pixels.size, pixels.getpixel((0, 0))) == (size, colour)
