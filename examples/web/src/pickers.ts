// Files and folders that the user chooses or drops.
import type { Files } from "kiln";
import { attempt, byId } from "./dom.js";

/** Each file by its path, which starts with the name of the folder that was picked, if any. */
export type Picked = Map<string, File>;

async function addEntry(entry: FileSystemEntry, picked: Picked): Promise<void> {
  if (entry.isFile) {
    const file = await new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject));
    picked.set(entry.fullPath.slice(1), file);
    return;
  }
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const nextBatch = (): Promise<FileSystemEntry[]> =>
    new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch = await nextBatch(); batch.length > 0; batch = await nextBatch()) {
    for (const inner of batch) await addEntry(inner, picked);
  }
}

async function readDrop(items: DataTransferItemList): Promise<Picked> {
  const picked: Picked = new Map();
  // The items are gone after the first await.
  for (const item of [...items].map((one) => one.webkitGetAsEntry() ?? one.getAsFile())) {
    if (item instanceof File) picked.set(item.name, item);
    else if (item) await addEntry(item, picked);
  }
  return picked;
}

/** For the input `id`, and the drop zone around it. */
export function onPick(id: string, take: (picked: Picked) => void | Promise<void>): void {
  const [input, zone] = [byId<HTMLInputElement>(id), byId(`${id}-drop`)];
  const deliver = (reading: Picked | Promise<Picked>): Promise<void> =>
    attempt(async () => {
      const picked = await reading;
      if (picked.size === 0) throw new Error("There is no file in that.");
      await take(picked);
    });
  input.onchange = () => {
    const picked = new Map([...(input.files ?? [])].map((file) => [file.webkitRelativePath || file.name, file]));
    input.value = ""; // So that the same file can be chosen again after it has changed.
    void deliver(picked);
  };
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer }) => {
    zone.classList.remove("over");
    if (dataTransfer) void deliver(readDrop(dataTransfer.items));
  };
}

export async function readPicked(picked: Picked, folder = ""): Promise<Files> {
  return Object.fromEntries(
    await Promise.all([...picked].map(async ([path, file]) => [folder + path, await file.arrayBuffer()])),
  );
}

// Or the browser would leave the page to show a file that was dropped.
for (const type of ["dragover", "drop"]) window.addEventListener(type, (event) => event.preventDefault());
