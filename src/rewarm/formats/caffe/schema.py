"""The fields of Caffe's messages.

A field is written "number name type[=default]". A type that ends in * is repeated, and a number of 0 means
that the field has no place in binary files. Numbers from 20001 on are rewarm's own, for fields that forks number
each in their own way.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

ENUMS: Mapping[str, tuple[str, ...]] = {
    "annotation": ("BBOX", "BBOXandSeg"),
    "backend": ("LEVELDB", "LMDB"),
    "bn_mode": ("LEARN", "INFERENCE"),
    "box_loss": ("L2", "SMOOTH_L1"),
    "class_loss": ("SOFTMAX", "LOGISTIC", "FocalLoss"),
    "coding": ("", "CORNER", "CENTER_SIZE", "CORNER_SIZE"),
    "combination": ("PROD", "SUM", "MAX"),
    "emitting": ("CENTER", "MIN_OVERLAP"),
    "engine": ("DEFAULT", "CAFFE", "CUDNN"),
    "fan": ("FAN_IN", "FAN_OUT", "AVERAGE"),
    "interpolation": ("", "LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4"),
    "matching": ("BIPARTITE", "PER_PREDICTION"),
    "mining": ("NONE", "MAX_NEGATIVE", "HARD_EXAMPLE"),
    "norm": ("", "L1", "L2"),
    "normalization": ("FULL", "VALID", "BATCH_SIZE", "NONE", "PRE_FIXED"),
    "phase": ("TRAIN", "TEST"),
    "pool": ("MAX", "AVE", "STOCHASTIC"),
    "processor": ("CPU", "GPU"),
    "reduction": ("", "SUM", "ASUM", "SUMSQ", "MEAN"),
    "region": ("ACROSS_CHANNELS", "WITHIN_CHANNEL"),
    "resizing": ("", "WARP", "FIT_SMALL_SIZE", "FIT_LARGE_SIZE_AND_PAD"),
    "rounding": ("CEIL", "FLOOR"),
    "sharing": ("STRICT", "PERMISSIVE"),
    "snapshot_format": ("HDF5", "BINARYPROTO"),
    "solver": ("SGD", "NESTEROV", "ADAGRAD", "RMSPROP", "ADADELTA", "ADAM"),
    "unpool": ("MAX", "AVE", "TILE"),
    "v1_type": tuple(
        """None Accuracy BNLL Concat Convolution Data Dropout EuclideanLoss Flatten HDF5Data HDF5Output Im2col ImageData
        InfogainLoss InnerProduct LRN MultinomialLogisticLoss Pooling ReLU Sigmoid Softmax SoftmaxWithLoss Split TanH
        WindowData Eltwise Power SigmoidCrossEntropyLoss HingeLoss MemoryData ArgMax Threshold DummyData Slice MVN
        AbsVal Silence ContrastiveLoss Exp Deconvolution""".split()  # noqa: SIM905
    ),
}

_OLD_TRANSFORM = "2 scale float=1, 3 mean_file text, 5 crop_size uint, 6 mirror bool"
_EXPONENT = "1 base float=-1, 2 scale float=1, 3 shift float"

# A layer's "<name>_param" messages: the field number in present and in V1 layers, then the fields.
_SETTINGS: Mapping[str, tuple[int, int, str]] = {
    "transform": (100, 36, """1 scale float=1, 2 mirror bool, 3 crop_size uint, 4 mean_file text, 5 mean_value float*,
        6 force_color bool, 7 force_gray bool, 0 resize_param Resizing*, 0 distort_param Distortion,
        0 expand_param Expansion, 0 emit_constraint Emitting"""),
    "loss": (101, 42, """1 ignore_label int, 2 normalize bool, 3 normalization normalization=VALID,
        20001 pre_fixed_normalizer float=1, 20002 weight_by_label_freqs bool, 20003 class_weighting float*"""),
    "accuracy": (102, 27, "1 top_k uint=1, 2 axis int=1, 3 ignore_label int"),
    "argmax": (103, 23, "1 out_max_val bool, 2 top_k uint=1, 3 axis int"),
    "concat": (104, 9, "1 concat_dim uint=1, 2 axis int=1, 20001 per_fla_fuse bool"),
    "contrastive_loss": (105, 40, "1 margin float=1, 2 legacy_version bool"),
    "convolution": (106, 10, """1 num_output uint, 2 bias_term bool=true, 3 pad uint*, 4 kernel_size uint*,
        5 group uint=1, 6 stride uint*, 7 weight_filler Filler, 8 bias_filler Filler, 9 pad_h uint, 10 pad_w uint,
        11 kernel_h uint, 12 kernel_w uint, 13 stride_h uint, 14 stride_w uint, 15 engine engine, 16 axis int=1,
        17 force_nd_im2col bool, 18 dilation uint*, 20001 hole uint*, 20002 kernel_depth uint,
        20003 temporal_stride uint=1, 20004 temporal_pad uint"""),
    "data": (107, 11, f"""1 source text, 4 batch_size uint, 7 rand_skip uint, 8 backend backend,
        9 force_encoded_color bool, 10 prefetch uint=4, 0 shuffle bool, {_OLD_TRANSFORM}"""),
    "dropout": (108, 12, """1 dropout_ratio float=0.5, 20001 scale_train bool=true, 20002 sample_weights_test bool,
        0 engine engine"""),
    "dummy_data": (109, 26, """1 data_filler Filler*, 2 num uint*, 3 channels uint*, 4 height uint*, 5 width uint*,
        6 shape Shape*"""),
    "eltwise": (110, 24, "1 operation combination=SUM, 2 coeff float*, 3 stable_prod_grad bool=true"),
    "exp": (111, 41, _EXPONENT),
    "hdf5_data": (112, 13, "1 source text, 2 batch_size uint, 3 shuffle bool"),
    "hdf5_output": (113, 14, "1 file_name text"),
    "hinge_loss": (114, 29, "1 norm norm=L1"),
    "image_data": (115, 15, f"""1 source text, 4 batch_size uint=1, 7 rand_skip uint, 8 shuffle bool, 9 new_height uint,
        10 new_width uint, 11 is_color bool=true, 12 root_folder text, 0 new_length uint, {_OLD_TRANSFORM}"""),
    "infogain_loss": (116, 16, "1 source text, 2 axis int=1"),
    "inner_product": (117, 17, """1 num_output uint, 2 bias_term bool=true, 3 weight_filler Filler,
        4 bias_filler Filler, 5 axis int=1, 6 transpose bool"""),
    "lrn": (118, 18, """1 local_size uint=5, 2 alpha float=1, 3 beta float=0.75, 4 norm_region region, 5 k float=1,
        6 engine engine"""),
    "memory_data": (119, 22, "1 batch_size uint, 2 channels uint, 3 height uint, 4 width uint"),
    "mvn": (120, 34, "1 normalize_variance bool=true, 2 across_channels bool, 3 eps float=1e-9"),
    "pooling": (121, 19, """1 pool pool, 2 kernel_size uint, 3 stride uint=1, 4 pad uint, 5 kernel_h uint,
        6 kernel_w uint, 7 stride_h uint, 8 stride_w uint, 9 pad_h uint, 10 pad_w uint, 11 engine engine,
        12 global_pooling bool, 13 round_mode rounding, 20001 ceil_mode bool=true,
        20002 torch_pooling bool, 20003 kernel_depth uint, 20004 temporal_stride uint=1"""),
    "power": (122, 21, "1 power float=1, 2 scale float=1, 3 shift float"),
    "relu": (123, 30, "1 negative_slope float, 2 engine engine"),
    "sigmoid": (124, 38, "1 engine engine"),
    "softmax": (125, 39, "1 engine engine, 2 axis int=1"),
    "slice": (126, 31, "1 slice_dim uint=1, 2 slice_point uint*, 3 axis int=1"),
    "tanh": (127, 37, "1 engine engine"),
    "threshold": (128, 25, "1 threshold float"),
    "window_data": (129, 20, f"""1 source text, 4 batch_size uint, 7 fg_threshold float=0.5,
        8 bg_threshold float=0.5, 9 fg_fraction float=0.25, 10 context_pad uint, 11 crop_mode text=warp,
        12 cache_images bool, 13 root_folder text, {_OLD_TRANSFORM}"""),
    "python": (130, 0, "1 module text, 2 layer text, 3 param_str text, 4 share_in_parallel bool"),
    "prelu": (131, 0, "1 filler Filler, 2 channel_shared bool"),
    "spp": (132, 0, "1 pyramid_height uint, 2 pool pool, 6 engine engine"),
    "reshape": (133, 0, "1 shape Shape, 2 axis int, 3 num_axes int=-1"),
    "log": (134, 0, _EXPONENT),
    "flatten": (135, 0, "1 axis int=1, 2 end_axis int=-1"),
    "reduction": (136, 0, "1 operation reduction=SUM, 2 axis int, 3 coeff float=1"),
    "embed": (137, 0, """1 num_output uint, 2 input_dim uint, 3 bias_term bool=true, 4 weight_filler Filler,
        5 bias_filler Filler"""),
    "tile": (138, 0, "1 axis int=1, 2 tiles int"),
    "batch_norm": (139, 0, """1 use_global_stats bool, 2 moving_average_fraction float=0.999, 3 eps float=1e-5,
        5 scale_filler Filler, 6 bias_filler Filler, 7 scale_bias bool, 15 engine engine,
        0 bn_stats_batch_size uint"""),
    "elu": (140, 0, "1 alpha float=1"),
    "bias": (141, 0, "1 axis int=1, 2 num_axes int=1, 3 filler Filler"),
    "scale": (142, 0, "1 axis int=1, 2 num_axes int=1, 3 filler Filler, 4 bias_term bool, 5 bias_filler Filler"),
    "input": (143, 0, "1 shape Shape*"),
    "crop": (144, 0, "1 axis int=2, 2 offset uint*"),
    "parameter": (145, 0, "1 shape Shape"),
    "recurrent": (146, 0, """1 num_output uint, 2 weight_filler Filler, 3 bias_filler Filler, 4 debug_info bool,
        5 expose_hidden bool"""),
    "swish": (147, 0, "1 beta float=1"),
    "clip": (148, 0, "1 min float, 2 max float"),
    # Forks disagree about the numbers from here on. They are used to write; reading goes by the layer's type.
    "permute": (202, 0, "1 order uint*"),
    "prior_box": (203, 0, """1 min_size float*, 2 max_size float*, 3 aspect_ratio float*, 4 flip bool=true, 5 clip bool,
        6 variance float*, 7 img_size uint, 8 img_h uint, 9 img_w uint, 10 step float, 11 step_h float,
        12 step_w float, 13 offset float=0.5, 16 width float*, 17 height float*"""),
    "detection_output": (204, 0, """1 num_classes uint, 2 share_location bool=true, 3 background_label_id int,
        4 nms_param Suppression, 5 save_output_param SavedOutput, 6 code_type coding=CORNER, 7 keep_top_k int=-1,
        8 variance_encoded_in_target bool, 9 confidence_threshold float=-inf, 0 visualize bool,
        0 visualize_threshold float, 0 save_file text, 20001 clip bool"""),
    "norm": (206, 0, """1 across_spatial bool=true, 2 scale_filler Filler, 3 channel_shared bool=true,
        4 eps float=1e-10"""),
    "proposal": (201, 0, """1 feat_stride uint=16, 2 base_size uint=16, 3 min_size uint=16, 4 ratio float*,
        5 scale float*, 6 pre_nms_topn uint=6000, 7 post_nms_topn uint=300, 8 nms_thresh float=0.7"""),
    "roi_pooling": (8266711, 0, "1 pooled_h uint, 2 pooled_w uint, 3 spatial_scale float=1, 4 pad_ratio float"),
    "smooth_l1_loss": (8266712, 0, "1 sigma float=1"),
    "psroi_pooling": (10002, 0, "1 spatial_scale float=1, 2 output_dim int, 3 group_size int"),
    "interp": (20001, 0, """1 height int, 2 width int, 3 zoom_factor int=1, 4 shrink_factor int=1, 5 pad_beg int,
        6 pad_end int"""),
    "upsample": (20002, 0, """1 scale uint=2, 2 scale_h uint, 3 scale_w uint, 4 pad_out_h bool, 5 pad_out_w bool,
        6 upsample_h uint, 7 upsample_w uint"""),
    "shuffle_channel": (20003, 0, "1 group uint=1"),
    "crop_center": (20004, 0, "2 crop_size uint*"),
    "bn": (20005, 0, """0 scale_filler Filler, 0 shift_filler Filler, 0 bn_mode bn_mode, 0 slope_filler Filler,
        0 bias_filler Filler, 0 momentum float=0.9, 0 eps float=1e-5, 0 frozen bool, 0 engine engine"""),
    "relu6": (20006, 0, "1 negative_slope float, 2 engine engine"),
    "flip": (20007, 0, "1 flip_width bool=true, 2 flip_height bool"),
    "insanity": (20008, 0, "1 lb float=5, 2 ub float=10"),
    "normalize": (20009, 0, "1 normalize_type text=L2"),
    "reorg": (20010, 0, "1 stride uint, 2 reverse bool"),
    "transpose": (20011, 0, "1 dim int*"),
    "reverse": (20012, 0, "1 axis int"),
    "lstm": (20013, 0, """1 num_output uint, 2 clipping_threshold float, 3 weight_filler Filler, 4 bias_filler Filler,
        5 batch_size uint=1"""),
    "ctc_decoder": (20014, 0, "1 blank_index int, 2 ctc_merge_repeated bool=true"),
    "denseblock": (20015, 0, """1 numTransition int=40, 2 initChannel int=16, 3 growthRate int=12,
        10 Filter_Filler Filler, 11 BN_Scaler_Filler Filler, 12 BN_Bias_Filler Filler, 16 use_dropout bool,
        17 dropout_amount float, 18 use_BC bool"""),
    "unpooling": (20016, 0, """1 unpool unpool, 2 kernel_size uint, 3 stride uint=1, 4 pad uint,
        12 unpool_size uint"""),
    "convolution3d": (20017, 0, """1 num_output uint, 2 bias_term bool=true, 3 pad uint, 4 kernel_size uint,
        5 group uint=1, 6 kernel_depth uint, 7 stride uint=1, 8 temporal_stride uint=1, 9 weight_filler Filler,
        10 bias_filler Filler, 11 filter_group uint=1, 12 temporal_pad uint"""),
    "pooling3d": (20018, 0, """1 pool pool, 2 kernel_size uint, 3 stride uint=1, 4 pad uint, 5 kernel_depth uint,
        6 temporal_stride uint=1"""),
    "yolo_detection_output": (20019, 0, """1 side uint=13, 2 num_classes uint=20, 3 num_box uint=5, 4 coords uint=4,
        5 confidence_threshold float=0.01, 6 nms_threshold float=0.45, 7 biases float*, 8 label_map_file text"""),
    "yolov3_detection_output": (20020, 0, """1 num_classes uint=20, 2 num_box uint=3, 3 confidence_threshold float=0.01,
        4 nms_threshold float=0.45, 5 biases float*, 6 anchors_scale uint*, 7 mask_group_num uint=2, 8 mask uint*,
        9 gaussian_box bool"""),
    "box_group_output": (20021, 0, """1 fg_thr float, 2 iou_thr float=0.5, 3 nms_type text=IOU,
        4 box_group_param BoxGroup*, 5 field_whr float=2, 6 field_xyr float=2, 7 max_nms_num uint,
        8 max_post_nms_num uint, 9 min_size float=15"""),
    "bbox_reg": (20022, 0, "1 bbox_mean float*, 2 bbox_std float*, 3 cls_aware bool=true"),
    "scale_route": (20023, 0, "1 low_scale float, 2 high_scale float"),
    "frcnn_output": (20024, 0, """1 conf_thr float, 2 iou_thr float=0.5, 3 nms_type text=IOU, 4 max_det_num uint,
        5 save_output_param SavedOutput"""),
    "channel_scale": (20025, 0, """1 do_forward bool=true, 2 do_backward_feature bool=true,
        3 do_backward_scale bool=true, 4 global_scale bool"""),
    "eltwise_accuracy": (20028, 0, "1 top_k uint=1, 2 axis int=1, 3 ignore_label int"),
    "selu_dropout": (20029, 0, "1 dropout_ratio float=0.1, 2 alpha float=-1.75809934"),
    "annotated_data": (200, 0, "1 batch_sampler BatchSampler*, 2 label_map_file text, 3 anno_type annotation"),
    "multibox_loss": (20026, 0, """1 loc_loss_type box_loss=SMOOTH_L1, 2 conf_loss_type class_loss,
        3 loc_weight float=1, 4 num_classes uint, 5 share_location bool=true,
        6 match_type matching=PER_PREDICTION, 7 overlap_threshold float=0.5, 8 use_prior_for_matching bool=true,
        9 background_label_id uint, 10 use_difficult_gt bool=true, 11 do_neg_mining bool, 12 neg_pos_ratio float=3,
        13 neg_overlap float=0.5, 14 code_type coding=CORNER, 16 encode_variance_in_target bool,
        17 map_object_to_agnostic bool, 18 ignore_cross_boundary_bbox bool, 19 bp_inside bool,
        20 mining_type mining=MAX_NEGATIVE, 21 nms_param Suppression, 22 sample_size int=64,
        23 use_prior_for_nms bool"""),
    "detection_evaluate": (205, 0, """1 num_classes uint, 2 background_label_id uint, 3 overlap_threshold float=0.5,
        4 evaluate_difficult_gt bool=true, 5 name_size_file text, 6 resize_param Resizing"""),
    "dense_image_data": (20027, 0, """1 source text, 2 batch_size uint, 3 rand_skip uint, 4 shuffle bool,
        5 new_height uint, 6 new_width uint, 7 is_color bool=true, 8 mirror bool, 9 root_folder text,
        10 crop_width uint, 11 crop_height uint"""),
}  # fmt: skip

# Single in BVLC Caffe, but given for each axis in the forks that pool video and volumes. Several values are a list.
BY_AXIS = {("pooling_param", name) for name in ("kernel_size", "stride", "pad")}

# The message that holds the settings of a layer whose field number differs from fork to fork.
FORK_SETTINGS: Mapping[str, str] = {
    "Clip": "clip_param",
    "Convolution3D": "convolution3d_param",
    "DenseBlock": "denseblock_param",
    "Lstm": "lstm_param",
    "Pooling3D": "pooling3d_param",
    "Reorg": "reorg_param",
    "Transpose": "transpose_param",
    "YoloDetectionOutput": "yolo_detection_output_param",
    "Yolov3DetectionOutput": "yolov3_detection_output_param",
    "CropCenter": "crop_center_param",
    "DetectionOutput": "detection_output_param",
    "Interp": "interp_param",
    "Normalize": "norm_param",
    "Permute": "permute_param",
    "PriorBox": "prior_box_param",
    "Proposal": "proposal_param",
    "PSROIPooling": "psroi_pooling_param",
    "ROIPooling": "roi_pooling_param",
    "ShuffleChannel": "shuffle_channel_param",
    "SmoothL1Loss": "smooth_l1_loss_param",
    "Swish": "swish_param",
    "Upsample": "upsample_param",
}

_MESSAGES: Mapping[str, str] = {
    **{f"{name}_param": fields for name, (_, _, fields) in _SETTINGS.items()},
    "Shape": "1 dim int*",
    "Filler": """1 type text=constant, 2 value float, 3 min float, 4 max float=1, 5 mean float, 6 std float=1,
        7 sparse int=-1, 8 variance_norm fan""",
    "Suppression": "1 nms_threshold float=0.3, 2 top_k int=-1, 3 eta float=1",
    "SavedOutput": """1 output_directory text, 2 output_name_prefix text, 3 output_format text, 4 label_map_file text,
        5 name_size_file text, 6 num_test_image uint""",
    "BoxGroup": "1 field_h uint*, 2 field_w uint*, 3 stride uint",
    "Resizing": """1 prob float=1, 2 resize_mode resizing=WARP, 3 height uint, 4 width uint,
        7 interp_mode interpolation*""",
    "Distortion": """1 brightness_prob float, 2 brightness_delta float, 3 contrast_prob float, 4 contrast_lower float,
        5 contrast_upper float, 6 hue_prob float, 7 hue_delta float, 8 saturation_prob float, 9 saturation_lower float,
        10 saturation_upper float, 11 random_order_prob float""",
    "Expansion": "1 prob float=1, 2 max_expand_ratio float=1",
    "Emitting": "1 emit_type emitting, 2 emit_overlap float",
    "BatchSampler": """1 use_original_image bool=true, 2 sampler Sampler, 3 sample_constraint SampleConstraint,
        4 max_sample uint, 5 max_trials uint=100""",
    "Sampler": "1 min_scale float=1, 2 max_scale float=1, 3 min_aspect_ratio float=1, 4 max_aspect_ratio float=1",
    "SampleConstraint": """1 min_jaccard_overlap float, 2 max_jaccard_overlap float, 3 min_sample_coverage float,
        4 max_sample_coverage float, 5 min_object_coverage float, 6 max_object_coverage float""",
    "LabelMap": "1 item Label*",
    "Label": "1 name text, 2 label int, 3 display_name text",
    "State": "1 phase phase=TEST, 2 level int, 3 stage text*",
    "Rule": "1 phase phase, 2 min_level int, 3 max_level int, 4 stage text*, 5 not_stage text*",
    "Multipliers": "1 name text, 2 share_mode sharing, 3 lr_mult float=1, 4 decay_mult float=1",
    "Blob": """1 num int, 2 channels int, 3 height int, 4 width int, 5 data float*, 6 diff float*, 7 shape Shape,
        8 double_data float*, 9 double_diff float*""",
    "BlobVector": "1 blobs Blob*",
    "Datum": "1 channels int, 2 height int, 3 width int, 4 data text, 5 label int, 6 float_data float*, 7 encoded bool",
    "Net": """1 name text, 2 layers V1Layer*, 3 input text*, 4 input_dim int*, 5 force_backward bool, 6 state State,
        7 debug_info bool, 8 input_shape Shape*, 100 layer Layer*""",
    "Layer": """1 name text, 2 type text, 3 bottom text*, 4 top text*, 5 loss_weight float*, 6 param Multipliers*,
        7 blobs Blob*, 8 include Rule*, 9 exclude Rule*, 10 phase phase, 11 propagate_down bool*, """
    + ", ".join(f"{number} {name}_param {name}_param" for name, (number, _, _) in _SETTINGS.items()),
    "V1Layer": """1 layer V0Layer, 2 bottom text*, 3 top text*, 4 name text, 5 type v1_type, 6 blobs Blob*,
        7 blobs_lr float*, 8 weight_decay float*, 32 include Rule*, 33 exclude Rule*, 35 loss_weight float*,
        1001 param text*, 1002 blob_share_mode sharing*, """
    + ", ".join(f"{number} {name}_param {name}_param" for name, (_, number, _) in _SETTINGS.items()),
    "V0Layer": """1 name text, 2 type text, 3 num_output uint, 4 biasterm bool=true, 5 weight_filler Filler,
        6 bias_filler Filler, 7 pad uint, 8 kernelsize uint, 9 group uint=1, 10 stride uint=1, 11 pool pool,
        12 dropout_ratio float=0.5, 13 local_size uint=5, 14 alpha float=1, 15 beta float=0.75, 16 source text,
        17 scale float=1, 18 meanfile text, 19 batchsize uint, 20 cropsize uint, 21 mirror bool, 22 k float=1,
        50 blobs Blob*, 51 blobs_lr float*, 52 weight_decay float*, 53 rand_skip uint, 54 det_fg_threshold float=0.5,
        55 det_bg_threshold float=0.5, 56 det_fg_fraction float=0.25, 58 det_context_pad uint,
        59 det_crop_mode text=warp, 60 new_num int, 61 new_channels int, 62 new_height uint, 63 new_width uint,
        64 shuffle_images bool, 65 concat_dim uint=1, 1001 hdf5_output_param hdf5_output_param""",
    "Solver": """1 train_net text, 2 test_net text*, 3 test_iter uint*, 4 test_interval uint, 5 base_lr float,
        6 display uint, 7 max_iter uint, 8 lr_policy text, 9 gamma float, 10 power float, 11 momentum float,
        12 weight_decay float, 13 stepsize int, 14 snapshot uint, 15 snapshot_prefix text, 16 snapshot_diff bool,
        17 solver_mode processor=GPU, 18 device_id int, 19 test_compute_loss bool, 20 random_seed int=-1,
        21 train_net_param Net, 22 test_net_param Net*, 23 debug_info bool, 24 net text, 25 net_param Net,
        26 train_state State, 27 test_state State*, 28 snapshot_after_train bool=true,
        29 regularization_type text=L2, 30 solver_type solver, 31 delta float=1e-8, 32 test_initialization bool=true,
        33 average_loss uint=1, 34 stepvalue int*, 35 clip_gradients float=-1, 36 iter_size uint=1,
        37 snapshot_format snapshot_format=BINARYPROTO, 38 rms_decay float=0.99, 39 momentum2 float=0.999,
        40 type text=SGD, 41 layer_wise_reduce bool=true, 42 weights text*, 0 warmup_iter uint,
        0 warmup_start_lr float, 0 rampup_interval uint, 0 rampup_lr float, 0 min_lr float, 0 stagelr float*,
        0 stageiter uint*, 0 momentum_policy text=fixed, 0 max_momentum float=0.99, 0 momentum_power float=1,
        0 larc bool, 0 local_lr_auto bool, 0 eval_type text=classification, 0 ap_version text=Integral,
        0 show_per_class_result bool""",
    "SolverState": "1 iter int, 2 learned_net text, 3 history Blob*, 4 current_step int",
    # A net seen as weights alone, so that a fork's reuse of the other field numbers cannot matter.
    "Weights": "2 layers V1Weights*, 100 layer LayerWeights*",
    "LayerWeights": "1 name text, 7 blobs Blob*",
    "V1Weights": "1 layer V0Weights, 4 name text, 6 blobs Blob*",
    "V0Weights": "1 name text, 50 blobs Blob*",
}


@dataclass(frozen=True)
class Field:
    """`type` is "int", "uint", "float", "bool", "text", a key of `ENUMS`, or the kind of a message."""

    number: int
    name: str
    type: str
    repeated: bool
    default: Any

    @property
    def is_message(self) -> bool:
        return self.type in _MESSAGES


@functools.cache
def fields_of(kind: str) -> Mapping[str, Field]:
    fields = {}
    for entry in _MESSAGES[kind].split(","):
        number, name, description = entry.split()
        type_, _, default = description.rstrip("*").partition("=")
        fields[name] = Field(int(number), name, type_, description.endswith("*"), _default(type_, default))
    return fields


@functools.cache
def numbered_fields_of(kind: str) -> Mapping[int, Field]:
    return {field.number: field for field in fields_of(kind).values() if field.number}


def _default(type_: str, text: str) -> Any:
    if type_ in ENUMS:
        return text or ENUMS[type_][0]
    if type_ in ("int", "uint", "float"):
        return (float if type_ == "float" else int)(text or 0)
    return text == "true" if type_ == "bool" else text
