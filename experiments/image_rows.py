"""The rows of the image tables."""

from functools import partial

from experiments.attack_rows import Row, art, attack, own

further, subtle, held_out = (
    partial(attack, f"{kind}_attacks") for kind in ("further", "subtle", "held_out")
)


def _at(n: int, group: str) -> list[Row]:
    eps = n / 255
    quiet = {"eps": eps, "batch_size": 64, "verbose": False}
    fgsm = art("FastGradientMethod", eps=eps, batch_size=64)
    return [
        Row(
            f"BIM {n}/255",
            group,
            own("bim", eps=eps),
            art("BasicIterativeMethod", **quiet),
            "iterative",
        ),
        Row(f"FGSM {n}/255", group, own("fgsm", eps=eps), fgsm, "one-step"),
        Row(
            f"PGD {n}/255",
            group,
            own("pgd", eps=eps),
            art("ProjectedGradientDescent", **quiet),
            "iterative",
        ),
    ]


TABLE_I = [
    *sorted(_at(8, "paper") + _at(16, "paper"), key=lambda row: row.attack.name),
    Row("CW L-inf", "paper", own("carlini_wagner"), art("CarliniLInfMethod"), "minimal"),
    Row("DeepFool", "paper", own("deepfool"), art("DeepFool"), "minimal"),
    Row(
        "JSMA",
        "paper",
        own("jsma", theta=0.1, random_target=True),
        art("SaliencyMapMethod", batch_size=32),
        "sparse",
    ),
    Row(
        "Boundary",
        "paper",
        own("boundary"),
        art("BoundaryAttack", targeted=False, max_iter=200, verbose=False),
        "minimal",
        slow=True,
    ),
]

_CREEP = {"eps": 8 / 255, "step_size": 0.25 / 255, "steps": 100, "bits": 8}
FAINT = [
    *_at(2, "faint")[1:],
    Row("BIM, stopped at the boundary, 8-bit", "faint", own("bim", stop_at=0.0, **_CREEP)),
    Row("BIM, stopped at margin 5, 8-bit", "faint", own("bim", stop_at=5.0, **_CREEP)),
    Row("DeepFool, 8-bit", "faint", own("deepfool", bits=8)),
]

FURTHER = [
    Row("Square Attack 8/255", "further", further("square")),
    Row("Sparse-RS, 5 pixels", "further", further("few_pixels")),
    Row("Rotation and translation", "further", further("rotation")),
    Row("stAdv flow", "further", further("flow")),
    Row("ReColorAdv", "further", further("recolour")),
    Row("LaVAN patch", "further", further("patch")),
    Row("Universal perturbation 8/255", "further", further("universal")),
    Row("SimBA-DCT", "further", subtle("simba")),
    Row("Procedural noise 12/255", "further", subtle("gabor")),
    Row("Adversarial frame", "further", subtle("frame")),
    Row("Adversarial fog", "further", subtle("fog")),
    Row("Transfer with momentum 8/255", "further", subtle("transfer")),
]

HELD_OUT = [
    Row("SignHunter 8/255", "held-out", held_out("sign_hunter")),
    Row("JPEG coefficients", "held-out", held_out("jpeg")),
    Row("Adversarial snow", "held-out", held_out("snow")),
    Row("Scratches", "held-out", held_out("scratches")),
    Row("Shadow", "held-out", held_out("shadow")),
    Row("Hue and saturation", "held-out", held_out("hue")),
]
