// Parallel coordinates on 2D canvases, which need no WebGL. Axes are vertical, or horizontal on a narrow page.

const MIN_AXIS_SPACING = 105, MIN_VERTICAL_WIDTH = 640, MIN_DRAG_PIXELS = 4, CLICK_RADIUS_PIXELS = 12;
const MAX_SAMPLED_LINES = 2000, UNSAMPLED_BEST_COUNT = 100;
const RANK_COLORS = ["#17467f", "#2563b0", "#5f93d0", "#9dc0e6", "#bfc8d4"], EXCLUDED_COLOR = "#eceff3";

// More lines would draw slowly and show no more. `indices` are ranks in ascending order.
function sampleIndices(indices) {
  const stride = Math.ceil(indices.length / MAX_SAMPLED_LINES);
  return indices.filter((_, order) => order < UNSAMPLED_BEST_COUNT || order % stride === 0);
}

function appendElement(parent, tagName, className, textContent = "") {
  return Object.assign(parent.appendChild(document.createElement(tagName)), { className, textContent });
}

class ParallelCoordinates {
  // `onBrush` is called after `brushes` has changed.
  constructor(container, axes, onBrush) {
    Object.assign(this, { container, axes, onBrush, brushes: new Map(), selectedIndices: [] });
    this.allIndices = axes[0].positions.map((_, index) => index);
    this.canvases = [0, 1].map(() => appendElement(container, "canvas", ""));
    this.axisElements = axes.map((axis) => this.createAxis(axis));
    new ResizeObserver(() => container.clientWidth !== this.width && requestAnimationFrame(() => this.updateLayout())).observe(container);
    this.updateLayout();
  }

  containsCandidate(index) {
    for (const [{ positions }, [low, high]] of this.brushes) if (positions[index] < low || positions[index] > high) return false;
    return true;
  }

  setSelection(indices) {
    this.selectedIndices = indices;
    const groups = RANK_COLORS.map(() => []);
    // The square root gives the best few candidates a color of their own.
    for (const index of sampleIndices(indices)) groups[Math.floor(groups.length * Math.sqrt(index / this.allIndices.length))].push(index);
    const context = this.resetCanvas(1), width = indices.length > 1000 ? 0.5 : indices.length > 60 ? 1 : 1.6;
    for (let group = groups.length - 1; group >= 0; group--) this.drawLines(context, groups[group], RANK_COLORS[group], width);
    if (indices[0] === 0) this.drawLines(context, [0], "#d9480f", 3);
  }

  setBrush(axis, range) {
    if (range) this.brushes.set(axis, range);
    else this.brushes.delete(axis);
    const brush = this.axisElements[this.axes.indexOf(axis)].querySelector(".brush");
    brush.hidden = !range;
    if (range) brush.style.cssText = `--low: ${100 * range[0]}%; --size: ${100 * (range[1] - range[0])}%`;
  }

  clearBrushes() {
    for (const axis of this.axes) this.setBrush(axis, null);
    this.onBrush();
  }

  createAxis(axis) {
    const element = appendElement(this.container, "div", "axis");
    element.dataset.name = appendElement(element, "b", "", axis.name).title = axis.name;
    appendElement(element, "div", "brush").hidden = true;
    for (const [position, label] of axis.ticks) appendElement(element, "span", "tick", label).style.setProperty("--position", `${100 * position}%`);

    let start = null, previousRange = null;
    const getPosition = ({ clientX, clientY }) => {
      const box = element.getBoundingClientRect();
      return (this.isVertical ? box.bottom - clientY : clientX - box.left) / this.length;
    };
    const clamp = (range) => range.map((position) => Math.min(1, Math.max(0, position)));
    const update = (range) => {
      this.setBrush(axis, range && clamp(range));
      cancelAnimationFrame(this.frame);
      this.frame = requestAnimationFrame(this.onBrush);
    };
    const getDraggedRange = (event) => {
      const end = getPosition(event);
      return Math.abs(end - start) * this.length < MIN_DRAG_PIXELS ? null : [Math.min(start, end), Math.max(start, end)];
    };
    element.onpointerdown = (event) => {
      if (event.button || event.target.tagName === "B") return;
      [start, previousRange] = [getPosition(event), this.brushes.get(axis)];
      element.setPointerCapture(event.pointerId);
    };
    element.onpointermove = (event) => start !== null && getDraggedRange(event) && update(getDraggedRange(event));
    element.onpointerup = (event) => {
      if (start === null) return;
      // A click clears the brush, or else selects the nearest tick.
      const gaps = axis.ticks.map(([position], index) => position - (axis.ticks[index - 1]?.[0] ?? -1));
      const radius = Math.min(CLICK_RADIUS_PIXELS / this.length, Math.min(...gaps) / 2);
      const [center] = axis.ticks.map(([position]) => position).sort((a, b) => Math.abs(a - start) - Math.abs(b - start));
      update(getDraggedRange(event) ?? (previousRange ? null : [center - radius, center + radius]));
      start = null;
    };
    element.onpointercancel = () => {
      start = null; // the browser took the gesture for scrolling
      update(previousRange);
    };
    return element;
  }

  updateLayout() {
    const { container, axes } = this, width = (this.width = container.clientWidth);
    const isVertical = (this.isVertical = width >= Math.max(MIN_VERTICAL_WIDTH, MIN_AXIS_SPACING * axes.length));
    const spacing = isVertical ? (width - 170) / (axes.length - 1) : 76;
    this.offsets = axes.map((_, index) => (isVertical ? 50 : 32) + index * spacing);
    this.height = isVertical ? 350 : this.offsets.at(-1) + 38;
    [this.origin, this.length] = isVertical ? [this.height - 12, this.height - 52] : [4, width - 8];
    container.className = isVertical ? "vertical" : "horizontal";
    container.style.cssText = `height: ${this.height}px; --length: ${this.length}px; --spacing: ${spacing}px`;
    this.axisElements.forEach((element, index) => {
      element.style.setProperty("--offset", `${this.offsets[index]}px`);
      this.hideOverlappingTicks(element.querySelectorAll(".tick"));
    });
    this.drawLines(this.resetCanvas(0), sampleIndices(this.allIndices), EXCLUDED_COLOR, 1);
    this.setSelection(this.selectedIndices);
  }

  hideOverlappingTicks(ticks) {
    const lastBoxByRow = this.isVertical ? [null] : [null, null];
    for (const tick of ticks) {
      const box = tick.getBoundingClientRect();
      const row = lastBoxByRow.findIndex((last) => !last || (this.isVertical ? box.bottom <= last.top + 2 : box.left >= last.right));
      tick.style.visibility = row < 0 ? "hidden" : "";
      tick.classList.toggle("second-row", row === 1);
      if (row >= 0) lastBoxByRow[row] = box;
    }
  }

  resetCanvas(index) {
    const canvas = this.canvases[index], context = canvas.getContext("2d");
    [canvas.width, canvas.height] = [this.width * devicePixelRatio, this.height * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }

  drawLines(context, indices, color, lineWidth) {
    Object.assign(context, { strokeStyle: color, lineWidth, globalAlpha: lineWidth < 1 ? 0.5 : lineWidth < 3 ? 0.8 : 1 });
    const getPixel = (axisIndex, index) => Math.round(this.axes[axisIndex].positions[index] * this.length);
    const getPoint = (axisIndex, pixel) =>
      this.isVertical ? [this.offsets[axisIndex], this.origin - pixel] : [this.origin + pixel, this.offsets[axisIndex]];
    for (let axisIndex = 1; axisIndex < this.axes.length; axisIndex++) {
      const drawnSegments = new Set(); // in a grid, most candidates share their segments
      for (const index of indices) {
        const from = getPixel(axisIndex - 1, index), to = getPixel(axisIndex, index), key = from * 16384 + to;
        if (drawnSegments.has(key)) continue;
        drawnSegments.add(key);
        context.beginPath(); // one path of thousands of crossing lines rasterizes far more slowly
        context.moveTo(...getPoint(axisIndex - 1, from));
        context.lineTo(...getPoint(axisIndex, to));
        context.stroke();
      }
    }
  }
}
