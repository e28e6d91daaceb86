/** Outlines on a 16 by 16 grid. */
const PATHS = {
  asset: "M8 2l5.5 3v6L8 14l-5.5-3V5zM2.5 5L8 8l5.5-3M8 8v6",
  catalog: "M3 4c0-2.4 10-2.4 10 0s-10 2.4-10 0v8c0 2.4 10 2.4 10 0V4M3 8c0 2.4 10 2.4 10 0",
  check: "M3 8.5l3.5 3.5L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  copy: "M6 6h7.5v7.5H6zM3.5 10h-1V2.5H10v1",
  download: "M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  function: "M11.5 2.5C7 2 9 14 4.5 13.5M5 7h6",
  help: "M5.5 5.5c0-3.5 5-3.3 5-.2C10.5 7.5 8 7.5 8 10M8 12.5v.5",
  inspect: "M2 3h12v10H2zM10 3v10",
  left: "M10 4L6 8l4 4",
  minus: "M3.5 8h9",
  moon: "M13.5 9.5A5.8 5.8 0 116.5 2.5a5 5 0 007 7z",
  play: "M4.5 3l8 5-8 5z",
  plus: "M8 3.5v9M3.5 8h9",
  refresh: "M13 8a5 5 0 11-1.7-3.8L13 5.7M13 2.5v3.3H9.7",
  right: "M6 4l4 4-4 4",
  schema: "M2 3.5h4.5L8 5h6v7.5H2z",
  series: "M1.5 9h3l2-5.5 3 9 1.7-3.5h3.3",
  stop: "M4 4h8v8H4z",
  sun: "M8 5.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5M8 1.5v1.3M8 13.2v1.3M1.5 8h1.3M13.2 8h1.3M3.4 3.4l.9.9M11.7 11.7l.9.9M3.4 12.6l.9-.9M11.7 4.3l.9-.9",
  table: "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 6.5V13",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg className="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

interface IconButtonProps {
  icon: IconName;
  label: string;
  onClick: () => void;
}

export function IconButton({ icon, label, onClick }: IconButtonProps) {
  return (
    <button type="button" className="quiet square" aria-label={label} title={label} onClick={onClick}>
      <Icon name={icon} />
    </button>
  );
}
