"""Models that people use, from several libraries and fields. Their names are known without PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    """`builder` is a function of `zoo.builders`, and `shape` is that of the model's input."""

    builder: str
    arguments: tuple[object, ...] = ()
    shape: tuple[int, ...] = (2, 3, 224, 224)


_ONE_IMAGE = 1, 3, 224, 224
_SMALL_IMAGES = 2, 3, 128, 128

MODELS = {
    "resnet50": Entry("torchvision_model", ("resnet50",)),
    "convnext_tiny": Entry("torchvision_model", ("convnext_tiny",)),
    "efficientnet_b0": Entry("torchvision_model", ("efficientnet_b0",)),
    "efficientnet_v2_s": Entry("torchvision_model", ("efficientnet_v2_s",)),
    "densenet121": Entry("torchvision_model", ("densenet121",)),
    "googlenet": Entry("googlenet"),
    "squeezenet1_1": Entry("torchvision_model", ("squeezenet1_1",)),
    "shufflenet_v2": Entry("torchvision_model", ("shufflenet_v2_x1_0",)),
    "vit_b_16": Entry("torchvision_model", ("vit_b_16",), _ONE_IMAGE),
    "swin_t": Entry("torchvision_model", ("swin_t",), _ONE_IMAGE),
    "deeplabv3_r50": Entry("segmenter", ("deeplabv3_resnet50",), _SMALL_IMAGES),
    "fcn_r50": Entry("segmenter", ("fcn_resnet50",), _SMALL_IMAGES),
    "lraspp": Entry("segmenter", ("lraspp_mobilenet_v3_large",)),
    "r3d_18": Entry("torchvision_model", ("r3d_18",), (1, 3, 8, 64, 64)),
    "timm_bit_r50": Entry("timm_model", ("resnetv2_50x1_bit",)),
    "timm_tf_efficientnetv2_b0": Entry("timm_model", ("tf_efficientnetv2_b0",)),
    "hf_resnet50": Entry("transformers_classifier", ("ResNet",)),
    "hf_vit_base": Entry("transformers_classifier", ("ViT",), _ONE_IMAGE),
    "monai_unet_2d": Entry("monai_unet", (2,), (2, 1, 256, 256)),
    "monai_unet_3d": Entry("monai_unet", (3,), (1, 1, 64, 64, 64)),
    "diffusers_vae_decoder": Entry("vae_decoder", (), (1, 4, 32, 32)),
    "diffusers_unet2d": Entry("Denoiser", (), (2, 3, 32, 32)),
    "dcgan_generator": Entry("dcgan_generator", (), (8, 100, 1, 1)),
    "cyclegan_generator": Entry("cyclegan_generator", (), _SMALL_IMAGES),
    "ecg_resnet_1d": Entry("ecg_resnet", (), (4, 12, 5000)),
    "yolov8n_like": Entry("Yolo", (), (2, 3, 320, 320)),
}
