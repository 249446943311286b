// YOLO's and SSD's decoding, and NMS. The rules are those of `YoloOutput`, `SSDDetectionOutput` and `boxes.nms`.
float rewarm_exp(float x), rewarm_pow(float x, float y);
void qsort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define INFINITY __builtin_inff()

// Boxes suppress each other within a `group`. `place` breaks ties.
typedef struct { float box[4], score; int label, group, place; } Candidate;
// `candidates` bounds a group before NMS, and `kept` an image after it. A `distance_power` of 0 is plain IoU.
typedef struct { float threshold; double overlap, tightening, distance_power; int candidates, kept; } Rule;

static int by_place(const void *first, const void *second) {
    return ((const Candidate *)first)->place - ((const Candidate *)second)->place;
}

static int by_score(const void *first, const void *second) {
    const Candidate *a = first, *b = second;
    return a->score != b->score ? (a->score > b->score ? -1 : 1) : by_place(a, b);
}

static int by_group(const void *first, const void *second) {
    const Candidate *a = first, *b = second;
    return a->group != b->group ? a->group - b->group : by_score(a, b);
}

static int overlaps(const float *a, const float *b, double allowed, double distance_power) {
    double common = 1, areas[2] = {1, 1}, distance = 0, diagonal = 0;
    for (int low = 0, high = 2; low < 2; low++, high++) {
        const double gap = ((double)a[low] + a[high] - b[low] - b[high]) / 2;
        const double hull = (double)MAX(a[high], b[high]) - MIN(a[low], b[low]);
        common *= MAX((double)MIN(a[high], b[high]) - MAX(a[low], b[low]), 0);
        areas[0] *= (double)a[high] - a[low], areas[1] *= (double)b[high] - b[low];
        distance += gap * gap, diagonal += hull * hull;
    }
    const double iou = common / MAX(areas[0] + areas[1] - common, 1e-30);
    return iou > allowed && (!distance_power || iou - rewarm_pow(distance / diagonal, distance_power) > allowed);
}

// Append the survivors to `rows` as (image, class, score, x0, y0, x1, y1), and return the new end.
static float *nms(Candidate *all, int count, Rule rule, int image, float *rows) {
    int kept = 0;
    qsort(all, count, sizeof(*all), by_group);
    for (int at = 0; at < count;) {
        const int group = all[at].group, first = at, first_kept = kept;
        for (double allowed = rule.overlap; at < count && all[at].group == group; at++) {
            if (at - first >= rule.candidates || kept - first_kept >= rule.kept) continue;
            int rival = first_kept;
            while (rival < kept && !overlaps(all[rival].box, all[at].box, allowed, rule.distance_power)) rival++;
            if (rival < kept) continue;
            all[kept] = all[at], all[kept].place = kept, kept++;
            if (rule.tightening < 1 && allowed > 0.5) allowed *= rule.tightening;
        }
    }
    if (kept > rule.kept) {
        qsort(all, kept, sizeof(*all), by_score);
        qsort(all, kept = rule.kept, sizeof(*all), by_place);
    }
    for (const Candidate *each = all; each < all + kept; each++) {
        *rows++ = image, *rows++ = each->label, *rows++ = each->score;
        for (int side = 0; side < 4; side++) *rows++ = each->box[side];
    }
    return rows;
}

// `anchors` are pairs of width and height, in normalised coordinates.
typedef struct { const float *output, *anchors; int count, height, width, squared; } YoloHead;
typedef struct { const YoloHead *heads; int count, images, classes; } Yolo;

// Entries go by head, row, column and anchor. `entry` points at x, and `plane` leads on to y, w, h and the rest.
#define EACH_ENTRY(yolo) \
    for (const YoloHead *head = yolo.heads; head < yolo.heads + yolo.count; head++) \
    for (i64 plane = head->height * head->width, cell = 0; cell < plane; cell++) \
    for (int anchor = 0; anchor < head->count; anchor++)
#define ENTRY(yolo, image) (head->output + (image * head->count + anchor) * (5 + yolo.classes) * plane + cell)

static void yolo_box(const YoloHead *head, const float *entry, i64 cell, int anchor, float *box) {
    const int plane = head->height * head->width, place[] = {cell % head->width, cell / head->width};
    for (int axis = 0; axis < 2; axis++) {
        const float centre = (entry[axis * plane] + place[axis]) / (axis ? head->height : head->width);
        const float t = entry[(2 + axis) * plane], growth = head->squared ? 4 * t * t : rewarm_exp(MIN(t, 30));
        const float half = growth * head->anchors[2 * anchor + axis] / 2;
        box[axis] = centre - half, box[axis + 2] = centre + half;
    }
}

static void yolo_decode(Yolo yolo, float *boxes, float *scores) {
    for (int image = 0; image < yolo.images; image++) EACH_ENTRY(yolo) {
        const float *entry = ENTRY(yolo, image);
        yolo_box(head, entry, cell, anchor, boxes), boxes += 4;
        for (int label = 0; label < yolo.classes; label++) *scores++ = entry[4 * plane] * entry[(5 + label) * plane];
    }
}

static i64 yolo_detect(Yolo yolo, Rule rule, Candidate *all, float *rows) {
    float *end = rows;
    for (int image = 0; image < yolo.images; image++) {
        int count = 0;
        EACH_ENTRY(yolo) {
            const float *entry = ENTRY(yolo, image), objectness = entry[4 * plane];
            for (int label = 0; objectness > rule.threshold && label < yolo.classes; label++) {
                all[count] = (Candidate){{0}, objectness * entry[(5 + label) * plane], label, label, count};
                if (all[count].score > rule.threshold) yolo_box(head, entry, cell, anchor, all[count++].box);
            }
        }
        end = nms(all, count, rule, image, end);
    }
    return end - rows;
}

enum { CORNER, CENTRE_SIZE, CORNER_SIZE };
typedef struct {
    const float *offsets, *scores, *priors;
    int images, count, classes, coding, background, shared_boxes, scaled_offsets, clip, across_classes;
} Ssd;

static void ssd_box(const Ssd *ssd, i64 row, int label, float *box) {
    const float *offsets = ssd->offsets + 4 * (ssd->shared_boxes ? row : row * ssd->classes + label);
    const float *prior = ssd->priors + 4 * (row % ssd->count), *variances = prior + 4 * ssd->count;
    for (int low = 0, high = 2; low < 2; low++, high++) {
        const float size = prior[high] - prior[low], unit = ssd->coding == CORNER ? 1 : size;
        const float first = offsets[low] * (ssd->scaled_offsets ? 1 : variances[low]);
        const float second = offsets[high] * (ssd->scaled_offsets ? 1 : variances[high]);
        const float centre = prior[low] + size * (0.5f + first), half = size * rewarm_exp(MIN(second, 40)) / 2;
        box[low] = ssd->coding == CENTRE_SIZE ? centre - half : prior[low] + first * unit;
        box[high] = ssd->coding == CENTRE_SIZE ? centre + half : prior[high] + second * unit;
    }
    for (int side = 0; ssd->clip && side < 4; side++) box[side] = MIN(MAX(box[side], 0), 1);
}

static i64 ssd_detect(Ssd ssd, Rule rule, Candidate *all, float *rows) {
    float *end = rows;
    for (int image = 0; image < ssd.images; image++) {
        int count = 0;
        for (i64 row = (i64)image * ssd.count; row < (i64)(image + 1) * ssd.count; row++)
            for (int label = 0, first = count; label < ssd.classes; label++) {
                const float score = ssd.scores[row * ssd.classes + label];
                const int has_rival = ssd.across_classes && count > first;
                if (label == ssd.background || !(score > (has_rival ? all[first].score : rule.threshold))) continue;
                count -= has_rival;
                all[count] = (Candidate){{0}, score, label, ssd.across_classes ? 0 : label, count};
                ssd_box(&ssd, row, label, all[count++].box);
            }
        end = nms(all, count, rule, image, end);
    }
    return end - rows;
}
