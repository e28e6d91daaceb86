/** A directed graph of boxes, with automatic layout and zoom. */

import { Graph, layout, type Point } from "@dagrejs/dagre";
import { type ReactNode, useEffect, useMemo, useRef, useState } from "react";
import { IconButton } from "./Icon.tsx";
import { useSize } from "./useSize.ts";

const LABEL_CHARACTER_WIDTH = 6.5;
const MIN_FITTED_ZOOM = 0.8;

export interface DiagramNode {
  id: string;
  width: number;
  height: number;
}

export interface DiagramEdge {
  source: string;
  target: string;
  label: string;
  isDashed?: boolean;
}

interface DiagramProps<Node, Edge> {
  label: string;
  direction: "LR" | "BT";
  graph: { nodes: Node[]; edges: Edge[] };
  renderNode: (node: Node) => ReactNode;
  renderEdgeLabel?: (edge: Edge) => ReactNode;
  /** The edges of this node are emphasized. */
  selectedId?: string | undefined;
}

function computeLayout(nodes: DiagramNode[], edges: DiagramEdge[], direction: string) {
  const graph = new Graph({ multigraph: true });
  graph.setGraph({
    rankdir: direction,
    nodesep: 20,
    ranksep: direction === "BT" ? 16 : 32,
    edgesep: 12,
    marginx: 20,
    marginy: 16,
  });
  for (const { id, width, height } of nodes) graph.setNode(id, { width, height });
  for (const [index, { source, target, label }] of edges.entries()) {
    const size = { width: label.length * LABEL_CHARACTER_WIDTH + 12, height: label ? 18 : 0, labelpos: "c" };
    graph.setEdge(source, target, size, String(index));
  }
  layout(graph);
  const { width, height } = graph.graph() as { width: number; height: number };
  return {
    width,
    height,
    centers: nodes.map(({ id }) => graph.node(id) as Point),
    routes: edges.map(({ source, target }, index) => {
      return graph.edge(source, target, String(index)) as Point & { points: Point[] };
    }),
  };
}

/** Rounds each corner with a quadratic curve that ends at the middle of the next segment. */
function formatPath(points: Point[]): string {
  const segments = points.map(({ x, y }, index) => {
    const next = points[index + 1];
    if (index === 0 || !next) return `${index === 0 ? "M" : "L"}${x} ${y}`;
    return `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  return segments.join("");
}

export function Diagram<Node extends DiagramNode, Edge extends DiagramEdge>(props: DiagramProps<Node, Edge>) {
  const { label, direction, graph, renderNode, renderEdgeLabel = (edge) => edge.label, selectedId } = props;
  const { width, height, centers, routes } = useMemo(
    () => computeLayout(graph.nodes, graph.edges, direction),
    [graph, direction],
  );
  const ref = useRef<HTMLDivElement>(null);
  const viewport = useSize(ref);
  const [chosenZoom, setZoom] = useState<number>();
  const zoom =
    chosenZoom ??
    Math.max(MIN_FITTED_ZOOM, Math.min(1, (viewport.width - 16) / width, (viewport.height - 16) / height));
  useEffect(() => {
    ref.current
      ?.querySelector("[aria-pressed=true]")
      ?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [graph, zoom]);
  return (
    <div ref={ref} className="diagram">
      <div className="diagram-viewport" role="group" aria-label={label} tabIndex={0}>
        <div className="diagram-canvas" style={{ width, height, zoom }}>
          <svg width={width} height={height} aria-hidden="true">
            <marker
              id={`arrow-${direction}`}
              viewBox="0 0 8 8"
              refX="8"
              refY="4"
              markerWidth="6"
              markerHeight="6"
              orient="auto"
            >
              <path d="M0 0l8 4-8 4z" />
            </marker>
            {graph.edges.map((edge, index) => (
              <path
                key={index}
                className={
                  selectedId === edge.source || selectedId === edge.target ? "edge selected" : "edge"
                }
                d={formatPath(routes[index]?.points ?? [])}
                strokeDasharray={edge.isDashed ? "4 3" : undefined}
                markerEnd={`url(#arrow-${direction})`}
              />
            ))}
          </svg>
          {graph.nodes.map((node, index) => (
            <div
              key={node.id}
              className="diagram-item"
              style={{
                left: centers[index]?.x,
                top: centers[index]?.y,
                width: node.width,
                height: node.height,
              }}
            >
              {renderNode(node)}
            </div>
          ))}
          {graph.edges.map((edge, index) => (
            <div
              key={index}
              className="diagram-item edge-label"
              style={{ left: routes[index]?.x, top: routes[index]?.y }}
            >
              {renderEdgeLabel(edge)}
            </div>
          ))}
        </div>
      </div>
      <div className="diagram-zoom">
        <IconButton icon="minus" label="Zoom out" onClick={() => setZoom(Math.max(0.2, zoom / 1.25))} />
        <IconButton icon="plus" label="Zoom in" onClick={() => setZoom(Math.min(2, zoom * 1.25))} />
      </div>
    </div>
  );
}
