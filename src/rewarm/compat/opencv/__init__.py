"""The stand-in for OpenCV 4's `cv2.dnn`."""
