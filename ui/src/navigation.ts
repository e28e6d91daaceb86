/** The visible screen, and the theme. */

import { create } from "zustand";

export const SCREENS = ["Query", "Trends", "Model", "Activity"] as const;
export type Screen = (typeof SCREENS)[number];
export type Theme = "light" | "dark";

export const useScreen = create<Screen>(() => "Query");
export const useTheme = create<Theme>(() => "light");

export function showScreen(screen: Screen): void {
  useScreen.setState(screen, true);
}

export function applyTheme(theme: Theme): void {
  document.documentElement.dataset["theme"] = theme;
  useTheme.setState(theme, true);
}
