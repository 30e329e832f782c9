// The estimate and the model.

function showStatus() {
  const { labeled, rows, file, read, trouble, curve, training } = status;
  const say = (id, text) => $(id).textContent !== text && ($(id).textContent = text);
  say("count", `${labeled.toLocaleString()} of ${rows.toLocaleString()} rows labeled, saved in ${file}${status.outside_edits ? ". Your edits of that file were read." : ""}`);
  $("lost").hidden = !status.lost;
  say("lost-text", `Another program has removed or changed ${counted(status.lost, "label")} in ${file}. Was it an older copy?`);
  say("disputed", status.disputed ? `People differ on ${counted(status.disputed, "row")}. Review has those first.` : "");
  say("reading", trouble || (read < 1 ? `Reading the table: ${percent(read)}. You can label meanwhile.` : ""));
  say("estimate", estimateOf(curve.at(-1)));
  say("trend", trendOf(curve));
  drawCurve(curve);

  const isRunning = training.state === "running";
  const share = training.message.match(/(\d+)%\s*\|/);
  say("training", training.message.replace(/\|.*\|/, "") || (isRunning ? "Starting…" : ""));
  $("train").disabled = isRunning;
  $("progress").hidden = !isRunning;
  if (share) $("progress").value = share[1];
  else $("progress").removeAttribute("value");
  $("report").hidden = !status.has_report;
}

function estimateOf(point) {
  if (!point) return "Unknown, until a few rows that were drawn at random have labels.";
  const range = `${percent(point.low)} to ${percent(point.high)}`;
  return `${status.several ? "Micro-F1" : "Accuracy"} ${percent(point.value)}, likely ${range}, from ${point.rows} random rows.`;
}

function trendOf(curve) {
  const last = curve.at(-1);
  const half = curve.findLast((point) => 2 * point.labels <= last.labels);
  if (!half) return last ? "When the line flattens, more labels add little." : "";
  if (half.value < last.low) return `It has risen clearly since ${half.labels} labels, so more are likely to pay.`;
  return `No clear rise since ${half.labels} labels, though a small one could hide in the interval.`;
}

function drawCurve(curve) {
  const shape = (tag, attributes, text = "") => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  };
  if (!curve.length) return $("curve").replaceChildren();
  const most = curve.at(-1).labels;
  const x = (labels) => 38 + (254 * labels) / most;
  const y = (share) => 148 - 140 * share;
  const along = (name) => curve.map((point) => `${x(point.labels)},${y(point[name])}`);
  $("curve").replaceChildren(
    ...[0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
      shape("line", { class: "grid", x1: x(0), x2: x(most), y1: y(share), y2: y(share) }),
      shape("text", { x: x(0) - 5, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
    ]),
    shape("polygon", { class: "band", points: [...along("high"), ...along("low").reverse()].join(" ") }),
    shape("polyline", { class: "line", points: along("value").join(" ") }),
    shape("circle", { cx: x(most), cy: y(curve.at(-1).value), r: 3.5 }),
    shape("text", { x: x(0), y: 165 }, "0"),
    shape("text", { x: x(most), y: 165, "text-anchor": "end" }, `${most} labels`),
  );
}
