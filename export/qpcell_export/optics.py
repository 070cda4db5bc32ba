"""What a microscope, a camera and a file format do to a batch of images, [image, channel, y, x] in 0..255."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from qpcell_export.draws import chance, constant, log_uniform, uniform

_TO_YCC = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))
_TO_RGB = ((1.0, 0.0, 1.402), (1.0, -0.3441, -0.7141), (1.0, 1.772, 0.0))


def degrade(image: Tensor) -> Tensor:
    """Blur or sharpen, add noise and compress, each for some of the images."""
    each = image[:, :1, :1, :1]
    sharpen = chance(each, 0.15)
    blurred = blur(image, torch.where(sharpen | chance(each, 0.45), uniform(each, 0.3, 1.1), 0.1))
    image = torch.where(sharpen, image + (image - blurred) * uniform(each, 0.3, 1.2), blurred)
    image = torch.where(chance(each, 0.06), blur(image, uniform(each, 1, 1.8)), image)
    noise = torch.randn_like(image)
    if image.shape[1] == 1:
        noise = blur(noise, uniform(each, 0.1, 0.8)) * (1 + (image.clamp(min=0) / 64).sqrt() * uniform(each, 0, 1))
    strongest = 9 if image.shape[1] == 3 else 16
    image = (image + noise * log_uniform(each, 1, strongest) * chance(each, 0.5)).clamp(0, 255)
    return torch.where(chance(each, 0.3), compress(image, uniform(each, 0.15, 0.9)), image).clamp(0, 255).round()


def blur(image: Tensor, sigma_px: Tensor) -> Tensor:
    """Blur each image by a Gaussian of its own width, as two matrix products."""
    for _ in range(2):
        places = torch.arange(image.shape[3], device=image.device)
        weights = (-0.5 * ((places[:, None] - places) / sigma_px[:, 0]).square()).softmax(1)
        image = (image.flatten(1, 2) @ weights).view(image.shape).transpose(2, 3)
    return image.contiguous()


def mix_channels(image: Tensor, matrix: Tensor) -> Tensor:
    """Multiply each pixel by a [new, old] matrix, or by each image's own."""
    weights = matrix[..., None, None]
    red, green, blue = (weights[..., channel, :, :] * image[:, channel : channel + 1] for channel in range(3))
    return red + green + blue


def compress(image: Tensor, coarseness: Tensor) -> Tensor:
    """Imitate JPEG with halved chroma. A coarseness of 0.6 is about quality 70. Sides are multiples of 16."""
    if image.shape[1] == 1:
        return _quantise(image, coarseness)
    ycc = mix_channels(image, constant(_TO_YCC, image.device))
    chroma = F.interpolate(_quantise(F.avg_pool2d(ycc[:, 1:], 2), coarseness * 1.4), scale_factor=2.0, mode="bilinear")
    return mix_channels(torch.cat([_quantise(ycc[:, :1], coarseness), chroma], 1), constant(_TO_RGB, image.device))


def _quantise(planes: Tensor, coarseness: Tensor) -> Tensor:
    places = torch.arange(planes.shape[3], device=planes.device)
    frequency, block = places % 8, places // 8
    basis = (frequency[:, None] * (frequency + 0.5) * (math.pi / 8)).cos() * (block[:, None] == block)
    basis = F.normalize(basis, dim=1)
    steps = (10 + 1.1 * (frequency[:, None] + frequency) ** 2).clamp(max=100) * coarseness
    return basis.T @ ((basis @ planes @ basis.T / steps).round() * steps) @ basis
