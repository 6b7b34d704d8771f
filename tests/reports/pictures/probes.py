"""Scripts that look at how a page is laid out. Those that find faults return a list of them."""

BROKEN_WORDS = r"""() => {
    const found = [], range = document.createRange();
    for (const cell of document.querySelectorAll("td, th, dd")) {
        if (cell.scrollWidth > cell.clientWidth + 1) found.push(`cut: ${cell.textContent}`);
        const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
        while (walker.nextNode()) {
            for (const word of walker.currentNode.data.matchAll(/\w+([,.]\d+)*/g)) {
                range.setStart(walker.currentNode, word.index);
                range.setEnd(walker.currentNode, word.index + word[0].length);
                const lines = [...range.getClientRects()].filter((box) => box.width);
                if (new Set(lines.map((box) => box.top)).size > 1) found.push(`split: ${word[0]}`);
            }
        }
    }
    for (const cell of document.querySelectorAll("#findings td.prose")) {
        if (cell.getBoundingClientRect().right > innerWidth) found.push(`off: ${cell.textContent}`);
    }
    if (document.documentElement.scrollWidth > innerWidth) found.push("the page scrolls sideways");
    return found;
}"""

OVERPRINTS = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    const { prototype } = CanvasRenderingContext2D, { fillText } = prototype, written = [];
    await frame();
    await frame();
    prototype.fillText = function (text, x, y) {
        const { width } = this.measureText(text);
        const left = x - width * { left: 0, center: 0.5, right: 1 }[this.textAlign];
        if (x || y) written.push({ text, canvas: this.canvas, left, right: left + width, y });
    };
    document.getElementById("zoom-reset").click();
    await frame();
    prototype.fillText = fillText;
    const meet = (a, b) =>
        a.canvas === b.canvas && Math.abs(a.y - b.y) < 10 && a.left < b.right && b.left < a.right;
    const isCut = (a) => a.left < 0 || a.right > a.canvas.clientWidth;
    const isHit = (a) => written.some((b) => a !== b && meet(a, b));
    const faulty = written.filter((a) => isCut(a) || isHit(a));
    return written.length ? faulty.map(({ text }) => text) : ["nothing was written"];
}"""

LABEL_PLACES = """async () => {
    const { prototype } = CanvasRenderingContext2D, { fillText } = prototype, places = {};
    prototype.fillText = function (text, x) { places[text] = this.getTransform().e + x; };
    document.getElementById("zoom-reset").click();
    await new Promise(requestAnimationFrame);
    prototype.fillText = fillText;
    return places;
}"""

IS_ON_SCREEN = """(selector) => {
    const { top, bottom } = document.querySelector(selector).getBoundingClientRect();
    return top >= 0 && bottom <= innerHeight;
}"""

PIXELS_AROUND = """([x, y]) => {
    const canvas = document.elementFromPoint(x, y), box = canvas.getBoundingClientRect();
    return [...canvas.getContext("2d").getImageData(x - box.x - 5, y - box.y - 5, 11, 11).data];
}"""
