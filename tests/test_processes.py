import cv2

from egoverse.processes import process_pool


def test_opencv_keeps_to_one_thread_in_a_worker():
    with process_pool(1) as pool:
        assert pool.submit(cv2.getNumThreads).result() == 1
