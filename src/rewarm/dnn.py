"""The Caffe, Darknet and Torch readers that OpenCV 5 removed, in OpenCV 4's names and shapes.

`install()` puts them back on `cv2.dnn`. Nothing else here needs OpenCV.
"""

from rewarm.compat.opencv.custom import registerLayer, unregisterLayer
from rewarm.compat.opencv.installation import install
from rewarm.compat.opencv.models import ClassificationModel, DetectionModel, Model
from rewarm.compat.opencv.net import Net
from rewarm.compat.opencv.readers import readNet, readNetFromCaffe, readNetFromDarknet, readNetFromTorch, readTorchBlob

DNN_BACKEND_DEFAULT, DNN_BACKEND_OPENCV, DNN_BACKEND_CUDA = 0, 3, 5
DNN_TARGET_CPU, DNN_TARGET_OPENCL, DNN_TARGET_OPENCL_FP16, DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16 = 0, 1, 2, 6, 7

__all__ = [
    "DNN_BACKEND_CUDA",
    "DNN_BACKEND_DEFAULT",
    "DNN_BACKEND_OPENCV",
    "DNN_TARGET_CPU",
    "DNN_TARGET_CUDA",
    "DNN_TARGET_CUDA_FP16",
    "DNN_TARGET_OPENCL",
    "DNN_TARGET_OPENCL_FP16",
    "ClassificationModel",
    "DetectionModel",
    "Model",
    "Net",
    "install",
    "readNet",
    "readNetFromCaffe",
    "readNetFromDarknet",
    "readNetFromTorch",
    "readTorchBlob",
    "registerLayer",
    "unregisterLayer",
]
