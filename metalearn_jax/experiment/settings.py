"""An experiment as plain values: what the flags set and what a work directory stores."""

import dataclasses
from typing import Any


def _setting(help: str, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": help})


@dataclasses.dataclass(frozen=True)
class Settings:
    """Every setting of `metalearn train`. None stands for the learner's or curriculum's default."""

    data: str = _setting(
        "A folder or file, tfds:NAME, or glyphs, omniglot, cifar_fs, fc100, cub, mini_imagenet, "
        "tiered_imagenet or tiered_imagenet_sketch.",
        "glyphs",
    )
    hierarchy: str | None = _setting("A class,superclass table, or wordnet.")
    image_size: int | None = _setting("The side of the square images; by default up to 84.")
    augmentation: str | None = _setting("none, shift, flip or shift_flip.")
    ways: int = _setting("Classes per task.", 5)
    shots: int = _setting("Support images per class.", 1)
    queries: int = _setting("Query images per class.", 15)

    learner: str = _setting("maml, meta_sgd, mtl, protonet, relation_net or dtn.", "meta_sgd")
    backbone: str | None = _setting(
        "conv4_32, conv4_64, relation_encoder, resnet12, resnet12_mtl or dtn_deep; dense for "
        "features; or, pretrained and frozen, resnet18 or dinov2_small."
    )
    batch_norm: str | None = _setting(
        "support, running, frozen or transductive; only the last lets queries affect each other."
    )
    inner_steps: int | None = _setting("Inner updates in training.")
    test_inner_steps: int | None = _setting("Inner updates in validation and test.")
    inner_rate: float | None = _setting("The inner learning rate; for Meta-SGD, where it starts.")
    inner_optimizer: str | None = _setting("sgd, nesterov or adam.")
    adapt: str | None = _setting("What the inner loop changes: all, kernels or head (ANIL).")
    first_order: bool | None = _setting("Drop second derivatives from the meta-gradient.")
    rematerialise: bool | None = _setting("Recompute inner steps to save memory.")
    generator: str | None = _setting("DTN: diversity, gaussian, delta_encoder or none.")
    generated_features: int | None = _setting("DTN: features generated per support image.")
    feature_width: int | None = _setting("DTN: the length of a feature.")
    generator_dropout: float | None = _setting("DTN: 0.3 in the paper, 0.5 in the authors' code.")
    dropout_on_sum: bool | None = _setting("DTN: place dropout as the authors' code does.")
    normalise_generated: bool | None = _setting("DTN: give generated features unit length.")

    curriculum: str = _setting(
        "uniform, se_tham, probabilistic_et, hard_tasks, or co_tham_ or replay_ and one of "
        "pairwise, hausdorff, hsic, mean_hsic and separation.",
        "uniform",
    )
    phases: str | None = _setting("'smooth', or a list of easy, hard, uniform and powers.")
    phase_ends: str | None = _setting("Lambda: the share of tasks at which each phase ends.")
    hardness_on_logits: bool | None = _setting("Score hardness on logits instead of features.")
    through_weights: bool | None = _setting("Co-THAM: let the gradient pass through the weights.")
    phase_probability: float | None = _setting("Probabilistic ET: how often a task fits its phase.")
    hard_share: float | None = _setting("hard_tasks, replay: the share of tasks not at random.")

    schedule: str | None = _setting("meta_only, two_stage, at, oat, or a sequence such as 15A-2M.")
    at_decay: float | None = _setting("AT: the decay of an auxiliary epoch's probability.")
    tasks: int | None = _setting("Training tasks (not updates); scales the whole schedule.")
    tasks_per_batch: int | None = _setting("Tasks per update.")
    auxiliary_ratio: float | None = _setting("Auxiliary batches per task.")
    auxiliary_batch_size: int | None = _setting("Images per auxiliary batch.")
    optimizer: str | None = _setting("The outer optimiser: adam, sgd or nesterov.")
    learning_rate: float | None = _setting("The peak outer rate of meta epochs.")
    auxiliary_learning_rate: float | None = _setting("The peak outer rate of auxiliary epochs.")
    rate_decay: str | None = _setting("cosine, steps or none.")
    weight_decay: float | None = _setting("L2 decay; decoupled under adam.")
    clip_norm: float | None = _setting("The largest norm of an outer gradient; 0 for no limit.")
    chunk_size: int | None = _setting("Tasks vmapped at once; it does not change the result.")

    val_episodes: int = _setting("Episodes of each validation.", 200)
    eval_episodes: int = _setting("Episodes of the final test.", 600)
    seed: int = _setting("Fixes the initial state, episodes, augmentation and dropout.", 0)

    data_dir: str | None = _setting("Where the images of a name, a tfds: set or a table are.")
    class_lists: str | None = _setting("A class,split table, or a folder of {train,val,test}.txt.")
    split_seed: int | None = _setting("Divide the classes at random, whatever splits they have.")
    merge_validation: bool | None = _setting("Train on the validation classes too; keep the last.")
    rotations: bool | None = _setting("Quarter turns are classes; by default for omniglot.")
    crop: bool | None = _setting("Cut each image to its bounding box (CUB).")
    bgr: bool | None = _setting("The stored arrays have blue first.")
    weights: str | None = _setting("A folder with a pretrained backbone's model.safetensors.")
    precision: str = _setting("Of the backbone's arithmetic: float32 or bfloat16.", "float32")
