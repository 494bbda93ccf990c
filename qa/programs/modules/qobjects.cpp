// QObjects that the program makes, and those that QtCore makes and destroys by itself.
#include <QBuffer>
#include <QTimer>

#include "../steps.h"

struct Own : QObject {
    using QObject::QObject;
};

int main() {
    // Qt keeps an object for the thread from the first one on.
    delete new QObject;
    begin();
    QObject *parent = new QObject;
    step("plain", "qobject.alloc.count=1");
    new Own(parent);
    step("subclass", "qobject.alloc.count=1");
    new QTimer(parent);
    new QBuffer(parent);
    step("inside QtCore", "qobject.alloc.count=2");
    { QTimer local; }
    step("on the stack", "qobject.alloc.count=1 qobject.free.count=1");
    delete parent;
    step("with its children", "qobject.free.count=4");
    end();
    return 0;
}
