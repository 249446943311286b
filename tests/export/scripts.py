"""The usual OpenCV 4 scripts, as functions of the `cv2` that they run under."""

import numpy as np


def ssd(cv2, definition, weights, frame, size=(48, 48)):
    net = cv2.dnn.readNetFromCaffe(definition, weights)
    net.setInput(cv2.dnn.blobFromImage(frame, 0.007843, size, (127.5, 127.5, 127.5)))
    detections, (height, width) = net.forward(), frame.shape[:2]
    rows = [detections[0, 0, at] for at in range(detections.shape[2]) if detections[0, 0, at, 2] > 0.35]
    return np.array([[row[1], row[2], *(row[3:7] * [width, height, width, height])] for row in rows])


def yolo(cv2, definition, weights, frame, size=(96, 64)):
    net = cv2.dnn.readNetFromDarknet(definition, weights)
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)
    names = net.getLayerNames()
    net.setInput(cv2.dnn.blobFromImage(frame, 1 / 255, size, swapRB=True, crop=False))
    boxes, scores, classes, (height, width) = [], [], [], frame.shape[:2]
    for output in net.forward([names[at - 1] for at in net.getUnconnectedOutLayers()]):
        for row in output[output[:, 5:].max(1) > 0.3]:
            x, y, across, down = row[:4] * [width, height, width, height]
            boxes.append([x - across / 2, y - down / 2, across, down])
            scores.append(float(row[5:].max()))
            classes.append(row[5:].argmax())
    return np.array([[classes[at], scores[at], *boxes[at]] for at in cv2.dnn.NMSBoxes(boxes, scores, 0.3, 0.4)])


def detection_model(cv2, definition, weights, frame, size=(64, 64)):
    model = cv2.dnn_DetectionModel(cv2.dnn.readNet(weights, definition))
    model.setInputParams(size=size, scale=1 / 255, swapRB=True)
    return np.column_stack(model.detect(frame, 0.3, 0.4))


class CentreCrop:
    def __init__(self, params, blobs):
        self.window = None

    def getMemoryShapes(self, inputs):
        (count, channels, old_height, old_width), (_, _, height, width) = inputs
        top, left = (old_height - height) // 2, (old_width - width) // 2
        self.window = np.s_[:, :, top : top + height, left : left + width]
        return [[count, channels, height, width]]

    def forward(self, inputs):
        return [inputs[0][self.window]]


def hed(cv2, definition, weights, frame):
    net = cv2.dnn.readNetFromCaffe(definition, weights)
    cv2.dnn_registerLayer("Crop", CentreCrop)
    try:
        net.setInput(cv2.dnn.blobFromImage(frame, 0.01, frame.shape[1::-1], (104, 117, 123)))
        return net.forward()
    finally:
        cv2.dnn_unregisterLayer("Crop")


def colorization(cv2, definition, weights, frame):
    net = cv2.dnn.readNetFromCaffe(definition, weights)
    centres = np.random.default_rng(3).integers(-90, 90, (313, 2)).transpose().reshape(2, 313, 1, 1)
    net.getLayer(net.getLayerId("class8_ab")).blobs = [centres.astype("float32")]
    net.getLayer(net.getLayerId("conv8_313_rh")).blobs = [np.full([1, 313], 2.606, dtype="float32")]
    net.setInput(cv2.dnn.blobFromImage(frame[:, :, 0].astype(np.float32) / 128 - 1))
    return net.forward()[0].transpose(1, 2, 0)
