// Text reaches the page only as text nodes, so that a name in a model can never be markup.

export const byId = <Element extends HTMLElement = HTMLElement>(id: string): Element =>
  document.getElementById(id) as Element;

export function element<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, text: string): HTMLElementTagNameMap[Tag] {
  return Object.assign(document.createElement(tag), { textContent: text });
}

/** Runs what the user asked for, and shows any failure on the page. */
export async function attempt(action: () => Promise<void>): Promise<void> {
  const banner = byId("error");
  banner.hidden = true;
  try {
    await action();
  } catch (error) {
    banner.textContent = error instanceof Error ? error.message : `${error}`;
    banner.hidden = false;
    banner.scrollIntoView({ block: "nearest" });
  }
}
